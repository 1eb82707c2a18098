"""Turns Project Gutenberg's plain text books into a tokenizer, and the tokens to train and to test on."""

import argparse
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from network import BEGIN, BEGIN_ID, END, END_ID, VOCABULARY
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

PASSAGE_CHARACTERS = 500
HELD_OUT_PER_THOUSAND = 12
PLAIN_PUNCTUATION = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0x2014: "--", ord("`"): "'", ord("_"): ""}
APPARATUS = re.compile(r"\W*(preface|introduct|contents|notes|footnotes|appendix)", re.IGNORECASE)
# Marks of editors' notes, and words that old books use for people and that the model should not learn.
UNWANTED = re.compile(r"[\d\[\]{}*|=/]|gutenberg|\b(nigger|negr[oe]|jew(s|ish)?\b|blackamoor|gipsy)", re.IGNORECASE)


def read_body(path: Path) -> str:
    """The book between Project Gutenberg's header and its licence, in ASCII."""
    data = path.read_bytes()
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    text = unicodedata.normalize("NFKD", text.translate(PLAIN_PUNCTUATION)).encode("ascii", "ignore").decode()
    text = re.split(r"\*\*\* ?START OF .*", text.replace("\r", ""))[-1]
    return re.split(r"\*\*\* ?END OF |End of (?:the )?Project Gutenberg", text)[0]


def with_double_quotes(paragraph: str) -> str:
    opened = re.sub(r"(^|[ (]|--)'(?=\w)", r'\1"', paragraph.replace('"', ""))
    return re.sub(r"(?<=[.,;:!?-])'", '"', opened)


def prose_of(book: str) -> Iterator[str]:
    """Leaves out headings, verse, prefaces and notes."""
    quotes_singly = book.count("\n'") > book.count('\n"')
    in_apparatus = True
    blocks = re.split(r"\n\s*\n", book)
    for index, block in enumerate(blocks):
        paragraph = " ".join(block.split())
        if paragraph.upper() == "NOTES AND REFERENCES" and index > len(blocks) / 2:
            return
        if len(paragraph) < 70 and (paragraph.isupper() or paragraph[-1:].isalnum()):
            in_apparatus = APPARATUS.match(paragraph) is not None
        elif not (in_apparatus or block.startswith("  ") or UNWANTED.search(paragraph) or paragraph.isupper()):
            yield with_double_quotes(paragraph) if quotes_singly else paragraph


def passages_of(paragraphs: Iterable[str]) -> Iterator[str]:
    """Runs of whole paragraphs. The end token follows each, so that is how long an answer is."""
    passage = ""
    for paragraph in filter(None, paragraphs):
        passage += f"\n{paragraph}" if passage else paragraph
        if len(passage) >= PASSAGE_CHARACTERS:
            yield passage
            passage = ""


def train_tokenizer(passages: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{BEGIN} $A", special_tokens=[(BEGIN, BEGIN_ID)])
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[BEGIN, END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(passages, trainer)
    return tokenizer


def encode(passages: list[str], tokenizer: Tokenizer) -> torch.Tensor:
    encodings = tokenizer.encode_batch_fast(passages, add_special_tokens=False)
    ids = itertools.chain.from_iterable([*encoding.ids, END_ID] for encoding in encodings)
    return torch.tensor(list(ids), dtype=torch.int16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the two files")
    arguments = parser.parse_args()

    parts: dict[str, list[str]] = {"training": [], "held_out": []}
    passages = (passage for book in arguments.books for passage in passages_of(prose_of(read_body(book))))
    for index, passage in enumerate(passages):
        parts["held_out" if index % 1000 < HELD_OUT_PER_THOUSAND else "training"].append(passage)
    tokenizer = train_tokenizer(parts["training"])
    arguments.output.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(arguments.output / "tokenizer.json"), pretty=False)
    save_file({name: encode(part, tokenizer) for name, part in parts.items()}, arguments.output / "tokens.safetensors")


if __name__ == "__main__":
    main()
