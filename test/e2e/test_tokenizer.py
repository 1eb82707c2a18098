"""The tokenizer against recorded ids, and against Hugging Face's `tokenizers`."""

import base64
import functools
import json
import os
import random
import unicodedata
from pathlib import Path

import pytest
from harness.server import serve
from harness.texts import BABBLER, compile_with_text, spelling_of_bytes, write_text_files
from harness.tools import BUILD, COMPILE, ROOT, refuse, succeed

SHARED = ROOT.parent / "shared/tokenizer"
STORYTELLER = ROOT / "examples/storyteller/checkpoint/tokenizer.json"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
THE_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
PATTERNS = {
    "llama3-and-glm": CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}" + THE_REST,
    "qwen2": CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}" + THE_REST,
    "kimi": rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|\p{{N}}{{1,3}}"
    + THE_REST,
}
FRAGMENTS = [
    *" \t\n\r\v\f\0\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"abeAZ019_-.,!?'\"<>()[]{}$+\\/`~",
    *"\xe9\xdf\xb2\xbd\u0130\u0131\u017f\u01c5\u02b0\u0301\u0323\u0345\u0660\u1f7d\u2126\u212a\u212b\u2167\u24b6\ufb06",
    *"春眠々〇。、あアー한\u1100\u1161\u11a7\u11a8\u0915\u093f\u094d\u0e01\u0e33\u05d0\u0627",
    *"🙂🇩\U0001f3fd\ufe0f\U0001fa77\U00020000\U0002ebf0\U000e0001\U0010ffff",
    *[
        "'s",
        "'S",
        "'LL",
        "'Re",
        "\r\n",
        "  ",
        "    ",
        "the",
        " The",
        "HTTP",
        "camelCase",
        "12345",
        "3.14",
        "<s>",
        "<x>",
    ],
]


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("tokenizers", reason="needs the tokenizers package, which scripts/test installs")


def shared(name):
    if not SHARED.exists():
        pytest.skip("needs the reference files beside the checkout")
    return json.loads((SHARED / name).read_text())


def awkward_texts(seed, count, extras=()):
    draw = random.Random(seed)

    def fragment(favourites):
        if draw.random() < 0.05:
            return chr(draw.choice([draw.randrange(0xD800), draw.randrange(0xE000, 0x20000)]))
        return draw.choice(favourites) * draw.choice([1, 1, 1, 1, 2, 3, 9])

    def text():
        favourites = draw.sample(FRAGMENTS, draw.choice([3, 10, 60])) + draw.sample(extras, min(len(extras), 2))
        return "".join(fragment([" ", *favourites]) for _ in range(draw.randrange(30)))

    return [text() for _ in range(count)]


@functools.cache
def trained(library):
    """Its merges cross every kind of boundary, so that a wrong cut changes the ids."""
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    alphabet = library.pre_tokenizers.ByteLevel.alphabet()
    trainer = library.trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(awkward_texts(0, 3000), trainer)
    return json.loads(tokenizer.to_str())


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def added(token_id, content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": token_id, "content": content, **off, **flags}


def tokenize(folder, file, texts):
    (folder / "tokenizer.json").write_text(json.dumps(file))
    (folder / "texts.json").write_text(json.dumps({"texts": texts}))
    return json.loads(succeed(BUILD / "test/tokenize", folder / "tokenizer.json", folder / "texts.json").stdout)


def expect_agreement(library, folder, file, texts):
    theirs = library.Tokenizer.from_str(json.dumps(file))
    for text, ours in zip(texts, tokenize(folder, file, texts), strict=True):
        ids = theirs.encode(text, add_special_tokens=False).ids
        expected = {"ids": ids, "decoded": theirs.decode(ids, False), "without_specials": theirs.decode(ids, True)}
        assert ours == expected, ascii(text)


def test_deepseek_v2_gives_the_recorded_ids(tmp_path):
    cases = shared("deepseek-v2/encodings.json")
    results = tokenize(tmp_path, shared("deepseek-v2/tokenizer.json"), [case["text"] for case in cases])
    assert [{"text": result["decoded"], "ids": result["ids"]} for result in results] == cases


def test_the_coder_models_fill_in_the_middle_tokens_are_single_ids(tmp_path):
    file = shared("deepseek-v2/tokenizer.json")
    hole, begin, end = marks = [f"<\uff5cfim\u2581{name}\uff5c>" for name in ("hole", "begin", "end")]
    file["added_tokens"] += [added(100002 + i, mark, normalized=True) for i, mark in enumerate(marks)]
    prompt = f"{begin}def f():\n {hole}\n{end}"
    whole, before, after = tokenize(tmp_path, file, [prompt, "def f():\n ", "\n"])
    assert whole["ids"] == [100003, *before["ids"], 100002, *after["ids"], 100004]
    assert whole["without_specials"] == prompt


def test_deepseek_v2_agrees(library, tmp_path):
    file = shared("deepseek-v2/tokenizer.json")
    texts = awkward_texts(1, 3000, [token["content"] for token in file["added_tokens"]])
    texts += [chat["text"] for name in ("v2", "r1") for chat in shared(f"deepseek-{name}/chats.json")]
    expect_agreement(library, tmp_path, file, texts + [character * 131072 for character in "a ."])


def test_deepseek_v3s_steps_agree(library, tmp_path):
    file = trained(library) | {"pre_tokenizer": shared("deepseek-r1/pre_tokenizer.json")}
    expect_agreement(library, tmp_path, file, awkward_texts(2, 3000))


def test_a_file_of_your_choice_agrees(library, tmp_path):
    file = json.loads(Path(os.environ.get("MLAC_TEST_TOKENIZER", STORYTELLER)).read_text())
    texts = awkward_texts(3, 10000, [token["content"] for token in file["added_tokens"]])
    expect_agreement(library, tmp_path, file, texts + [page.read_text() for page in ROOT.glob("docs/**/*.md")])


@pytest.mark.parametrize("family", PATTERNS)
def test_a_familys_pattern_agrees(library, tmp_path, family):
    file = trained(library) | {"pre_tokenizer": sequence(split(PATTERNS[family]), BYTE_LEVEL)}
    file["normalizer"] = {"type": "NFC"} if family == "qwen2" else None
    file["model"] = file["model"] | {"ignore_merges": family != "qwen2"}
    expect_agreement(library, tmp_path, file, awkward_texts(family, 3000))


def as_tiktoken(ranks):
    return "".join(f"{base64.b64encode(token).decode()} {rank}\r\n" for token, rank in ranks.items())


def test_a_tiktoken_model_agrees_with_tiktoken(library, tmp_path):
    tiktoken = pytest.importorskip("tiktoken", reason="needs the tiktoken package, which scripts/test installs")
    byte_of = {letter: byte for byte, letter in enumerate(spelling_of_bytes())}
    ranks = {bytes(map(byte_of.get, token)): rank for token, rank in trained(library)["model"]["vocab"].items()}
    marks = {"[BOS]": len(ranks), "<|im_end|>": len(ranks) + 9}
    config = {"added_tokens_decoder": {number: {"content": mark} for mark, number in marks.items()}}
    files = {"tokenizer.json": None, "tiktoken.model": as_tiktoken(ranks), "tokenizer_config.json": config}
    model = BABBLER.with_config(vocab_size=len(ranks) + 256, num_hidden_layers=1)
    theirs = tiktoken.Encoding("kimi", pat_str=PATTERNS["kimi"], mergeable_ranks=ranks, special_tokens=marks)
    with serve(compile_with_text(model, tmp_path, files), "--context", 64) as server:
        for text in [*awkward_texts("tiktoken", 300, [*marks]), (ROOT / "README.md").read_text()]:
            tokens = server.answer("/tokenize", {"prompt": text})["tokens"]
            assert tokens == theirs.encode(text, allowed_special="all"), ascii(text)


@pytest.mark.parametrize(
    ("ranks", "more", "cause"),
    [(range(256), "YWI", "line 257"), (range(256), "YWI= 300", "all the ids"), (range(9), "", "byte 9")],
)
def test_a_damaged_tiktoken_model_is_refused(checkpoint, tmp_path, ranks, more, cause):
    contents = as_tiktoken({bytes([rank]): rank for rank in ranks}) + more
    write_text_files(checkpoint, {"tokenizer.json": None, "tiktoken.model": contents})
    assert cause in refuse(COMPILE, checkpoint, "--target", "cpu", "-o", tmp_path / "artifact")


def with_random_settings(file, seed):
    draw = random.Random(seed)

    def flags(*names):
        return {name: draw.random() < 0.4 for name in names}

    patterns = [r"\s+$", r"\s*", r"^.|\w+?", r"\p{N}{1,3}+", r"[^\s\d]{2}", r"(?<=a)|e", r"\p{P}+ ", r"(?i)[a-e]\z", ""]
    behaviors = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    steps = [split(draw.choice(patterns), draw.choice(behaviors), **flags("invert")) for _ in range(draw.randrange(3))]
    steps += [{"type": "Digits", **flags("individual_digits")}] * draw.randrange(2)
    contents = draw.sample(["<s>", "<x>", "<s> <", "  ", "\n\n", " The", "春眠", "\u1100\u1161", "<x><x>"], 4)
    tokens = [
        added(3000 + i, content, **flags("single_word", "lstrip", "rstrip", "normalized", "special"))
        for i, content in enumerate(contents)
    ]
    for token in tokens:
        # The library panics on the first, and forgets that a token is special once normalising has changed it.
        token["lstrip"] &= not token["content"].isspace()
        token["special"] &= unicodedata.is_normalized("NFC", token["content"])
    return file | {
        "normalizer": draw.choice([None, {"type": "NFC"}]),
        "pre_tokenizer": sequence(*steps, BYTE_LEVEL | flags("add_prefix_space", "use_regex")),
        "added_tokens": tokens,
    }


def test_random_settings_agree(library, tmp_path):
    for seed in range(100):
        file = with_random_settings(trained(library), seed)
        contents = [token["content"] for token in file["added_tokens"]]
        expect_agreement(library, tmp_path, file, awkward_texts(seed, 200, contents))


def every_character():
    """In rows, without the surrogates and the planes that are empty or private."""
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    return ["".join(map(chr, codes[start : start + 256])) for start in range(0, len(codes), 256)]


@pytest.mark.parametrize("name", ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S", "Han", "s", "d", "w"])
def test_a_class_has_the_same_characters(library, tmp_path, name):
    pattern = rf"\{name}" if name.islower() else rf"\p{{{name}}}"
    file = trained(library) | {"pre_tokenizer": sequence(split(f"{pattern}+", "Removed", invert=True), BYTE_LEVEL)}
    expect_agreement(library, tmp_path, file, every_character())


def test_every_character_is_normalised_alike(library, tmp_path):
    rows = every_character()
    texts = ["".join(f"a\u0345{character}\u0334" for character in row) for row in rows]
    texts += [library.normalizers.NFD().normalize_str(row) for row in rows]
    normalised = tokenize(tmp_path, trained(library) | {"normalizer": {"type": "NFC"}}, texts)
    for text, ours in zip(texts, normalised, strict=True):
        assert ours["decoded"] == library.normalizers.NFC().normalize_str(text)
