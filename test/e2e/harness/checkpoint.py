"""Writes checkpoints of random weights, in safetensors files."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.numbers import Floats, Integers, bfloat16_bits, rounded


@dataclass(frozen=True)
class Format:
    """Floats of type `element`, or with a `group`, AWQ with scales of that type."""

    element: str
    group: int = 0


F32, F16, BF16 = Format("f32"), Format("f16"), Format("bf16")


def awq(group: int, scales: str = "f16") -> Format:
    return Format(scales, group)


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def float_tensor(values: Floats, element: str) -> Tensor:
    stored = bfloat16_bits(values) if element == "bf16" else values.astype({"f16": "<f2", "f32": "<f4"}[element])
    return Tensor(element.upper(), values.shape, stored.tobytes())


def nibble_tensor(nibbles: Integers) -> Tensor:
    """Packs `[N, K]` as AWQ does, into `[K, N / 8]`."""
    octets = np.pad(nibbles.T, ((0, 0), (0, -len(nibbles) % 8))).reshape(nibbles.shape[1], -1, 8)
    words = (octets[..., [0, 2, 4, 6, 1, 3, 5, 7]] << 4 * np.arange(8)).sum(axis=-1).astype("<u4")
    return Tensor("I32", words.shape, words.tobytes())


def write_safetensors(path: Path, tensors: dict[str, Tensor]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + len(tensor.data)]}
        end += len(tensor.data)
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *(tensor.data for tensor in tensors.values())]))


class Checkpoint:
    """The tensors as they are stored, and in `weights` the exact values that they stand for."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.tensors: dict[str, Tensor] = {}
        self.weights: dict[str, Floats] = {}

    def add(self, name: str, values: Floats, element: str) -> Floats:
        self.weights[name] = rounded(values, element)
        self.tensors[name] = float_tensor(values, element)
        return self.weights[name]

    def add_matrix(self, layer: str, rows: int, columns: int, form: Format, gain: float = 1) -> Floats:
        """A random matrix that makes its input about `gain` times as large."""
        size = gain / np.sqrt(columns)
        if form.group == 0:
            return self.add(f"{layer}.weight", self.random.normal(0, size, (rows, columns)), form.element)
        group_of = np.arange(columns) // form.group
        codes = self.random.integers(0, 16, (rows, columns))
        zeros = self.random.integers(0, 16, (rows, group_of[-1] + 1))
        spread = np.sqrt(2 * (16**2 - 1) / 12)  # of a code less a zero point
        scales = rounded(self.random.uniform(0.5, 1.5, zeros.shape) * size / spread, form.element)
        self.tensors[f"{layer}.qweight"] = nibble_tensor(codes)
        self.tensors[f"{layer}.qzeros"] = nibble_tensor(zeros)
        self.tensors[f"{layer}.scales"] = float_tensor(scales.T, form.element)
        self.weights[f"{layer}.weight"] = (codes - zeros[:, group_of]) * scales[:, group_of]
        return self.weights[f"{layer}.weight"]

    def write(self, folder: Path, shards: int = 1) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        if shards == 1:
            write_safetensors(folder / "model.safetensors", self.tensors)
            return folder
        # Dealt out in turn, so that a layer's codes, zero points and scales land in different files.
        files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
        homes = {name: files[index % shards] for index, name in enumerate(self.tensors)}
        for file in files:
            write_safetensors(folder / file, {name: self.tensors[name] for name in homes if homes[name] == file})
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
        return folder
