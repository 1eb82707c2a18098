"""Checkpoints that have a tokenizer, and the ids and texts that they must give."""

import json
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from harness.checkpoint import F32
from harness.devices import CPU, Artifact
from harness.models import V2_LITE, Model
from harness.tools import RUN, Argument, Result, environment, expect_status

# After the 256 bytes: tokens that only a model can produce, as there are no merges, and then the added ones.
WORDS = ["ND.", "NOUGH"]
SPECIAL = ["<s>", "</s>", "<turn>"]
FILL = [f"<\uff5cfim\u2581{part}\uff5c>" for part in ("begin", "hole", "end")]
IDS = {token: 256 + index for index, token in enumerate(WORDS + SPECIAL + FILL)}
BOS, EOS, TURN = (IDS[token] for token in SPECIAL)
VOCABULARY = 272  # as in real models, the last ids have no token

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
TOKENIZER_CONFIG = {
    "tokenizer_class": "LlamaTokenizerFast",
    "add_bos_token": True,
    "bos_token": {"__type": "AddedToken", "content": "<s>"},
    "eos_token": "</s>",
    "unk_token": None,
    "chat_template": TEMPLATE,
}

# Its every token depends on the whole prompt.
BABBLER = V2_LITE.with_config(vocab_size=VOCABULARY, eos_token_id=None)


def spelling_of_bytes() -> list[str]:
    """Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100."""
    others = iter(range(256, 512))
    return [chr(byte if 32 < byte < 127 or (byte > 160 and byte != 173) else next(others)) for byte in range(256)]


def tokenizer(**changes: object) -> dict[str, object]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    vocabulary = {token: index for index, token in enumerate(spelling_of_bytes() + WORDS)}
    return {
        "added_tokens": [
            {"id": IDS[each], "content": each, "special": each in SPECIAL, **plain} for each in SPECIAL + FILL
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        **changes,
    }


def encode(text: str) -> list[int]:
    pieces = re.split(f"({'|'.join(map(re.escape, SPECIAL + FILL))})", text)
    return [token for index, piece in enumerate(pieces) for token in ([IDS[piece]] if index % 2 else piece.encode())]


def decode(ids: Iterable[int]) -> str:
    printed = {index: bytes([index]) for index in range(256)} | {IDS[each]: each.encode() for each in WORDS + FILL}
    return b"".join(printed.get(index, b"") for index in ids).decode(errors="replace")


def write_text_files(folder: Path, files: Mapping[str, object] | None = None) -> Path:
    """`files` replace or add to the usual two. A string is written as it is, and None leaves the file out."""
    chosen = {"tokenizer.json": tokenizer(), "tokenizer_config.json": TOKENIZER_CONFIG, **(files or {})}
    for name, contents in chosen.items():
        if contents is not None:
            (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents), "utf-8")
    return folder


def reciter(scripts: Iterable[Sequence[int]], like: Model = BABBLER) -> Model:
    """A model that follows each token of a script with the next, whatever came before."""
    model = Model("reciter", {**like.config, "num_hidden_layers": 1, "quantization_config": None}, lambda _: F32)
    weights = model.checkpoint.weights
    for silenced in ("model.layers.0.self_attn.o_proj.weight", "model.layers.0.mlp.down_proj.weight"):
        model.checkpoint.add(silenced, np.zeros_like(weights[silenced]), "f32")
    head = np.zeros_like(weights["lm_head.weight"])
    for script in scripts:
        for token, successor in pairwise(script):
            head[successor] += weights["model.embed_tokens.weight"][token]
    model.checkpoint.add("lm_head.weight", head, "f16")
    return model


def talk(artifact: Artifact, *flags: Argument, lines: bytes = b"", status: int = 0) -> Result:
    """Runs with `lines` as standard input. The output must be UTF-8, and keeps its carriage returns."""
    words = [str(word) for word in (RUN, artifact.path, *flags)]
    done = subprocess.run(words, env=environment(artifact.env), input=lines, capture_output=True, check=False)
    return expect_status(Result(words, done.returncode, done.stdout.decode(), done.stderr.decode()), status)


def compile_with_text(model: Model, folder: Path, files: Mapping[str, object] | None = None) -> Artifact:
    return CPU.compile(write_text_files(model.write(folder / "checkpoint"), files), folder / "artifact")


def continuation(artifact: Artifact, prompt: Sequence[int], count: int, *flags: Argument) -> str:
    """What the model makes of `prompt` when it is given ids, as text."""
    return decode(artifact.generate(prompt, count, *flags))
