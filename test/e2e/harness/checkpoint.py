"""Writes checkpoints of random weights, in safetensors files."""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.numbers import Floats, Integers, bfloat16_bits, rounded


@dataclass(frozen=True)
class Format:
    """Floats of type `element`, or with a `group`, codes in a `layout` with scales of that type.

    The layouts are awq, gptq, gptq_v2, fp8, and those of compressed-tensors: packed, packed_zeros, packed_byte_zeros.
    FP4 is mxfp4 or nvfp4 as ModelOpt writes it, with _packed as compressed-tensors does, or DeepSeek's mxfp4_v4.
    """

    element: str
    group: int = 0
    layout: str = "awq"
    order: int = 0  # seeds an act-order; matrices with the same seed and width have the same one
    block_rows: int = 1  # that share an FP8 scale
    symmetric: bool = False

    @property
    def coding(self) -> str:
        family = self.layout.partition("_")[0]
        return family if family in ("fp8", "mxfp4", "nvfp4") else "int4"

    @property
    def encoding(self) -> str:
        return f", #model.encoding<{self.coding}, group = {self.group}>" if self.group else ""


F32, F16, BF16 = Format("f32"), Format("f16"), Format("bf16")


def awq(group: int, scales: str = "f16") -> Format:
    return Format(scales, group)


def fp8(group: int, block_rows: int = 128) -> Format:
    return Format("f32", group, "fp8", block_rows=block_rows)


MXFP4, NVFP4 = Format("f32", 32, "mxfp4"), Format("f32", 16, "nvfp4")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def float_tensor(values: Floats, element: str) -> Tensor:
    stored = bfloat16_bits(values) if element == "bf16" else values.astype({"f16": "<f2", "f32": "<f4"}[element])
    return Tensor(element.upper(), values.shape, stored.tobytes())


def words_of(nibbles: Integers, order: Sequence[int] = range(8)) -> Integers:
    """Packs each row, with the value `order[i]` of every eight in nibble i."""
    octets = np.pad(nibbles, ((0, 0), (0, -nibbles.shape[1] % 8))).reshape(len(nibbles), -1, 8)
    return np.asarray((octets[..., list(order)] << 4 * np.arange(8)).sum(axis=-1))


def word_tensor(words: Integers) -> Tensor:
    return Tensor("I32", words.shape, words.astype("<u4").tobytes())


def int4_tensors(form: Format, codes: Integers, zeros: Integers, scales: Floats, groups: Integers) -> dict[str, Tensor]:
    """A layer's tensors, by the last part of their names."""
    if form.layout.startswith("packed"):
        tensors = {
            "weight_packed": word_tensor(words_of(codes)),
            "weight_scale": float_tensor(scales, form.element),
            "weight_shape": Tensor("I64", (2,), struct.pack("<2q", *codes.shape)),
        }
        if form.layout == "packed_zeros":
            tensors["weight_zero_point"] = word_tensor(words_of(zeros.T).T)
        if form.layout == "packed_byte_zeros":
            tensors["weight_zero_point"] = Tensor("I8", zeros.shape, (zeros - 8).astype("i1").tobytes())
        return tensors | ({"weight_g_idx": word_tensor(groups)} if form.order else {})
    tensors = {"scales": float_tensor(scales.T, form.element)}
    if form.layout == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return tensors | {
            "qweight": word_tensor(words_of(codes.T, order)),
            "qzeros": word_tensor(words_of(zeros.T, order)),
        }
    shortage = 0 if form.layout == "gptq_v2" else 0x11111111  # of the whole word, so a zero point of 0 borrows
    return tensors | {
        "qweight": word_tensor(words_of(codes).T),
        "qzeros": word_tensor((words_of(zeros.T) - shortage) % 2**32),
        "g_idx": word_tensor(groups),
    }


def e4m3_values(codes: Integers) -> Floats:
    exponent, mantissa = codes >> 3 & 15, codes & 7
    return np.asarray((-1.0) ** (codes >> 7) * (mantissa + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 10))


def e2m1_values(codes: Integers) -> Floats:
    return np.asarray((-1.0) ** (codes >> 3) * np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7])


def byte_tensor(dtype: str, values: Integers) -> Tensor:
    return Tensor(dtype, values.shape, values.astype("u1").tobytes())


def fp4_tensors(form: Format, codes: Integers, scales: Integers, whole_scale: Floats) -> dict[str, Tensor]:
    """A layer's tensors, by the last part of their names. `scales` are the stored bytes."""
    padded = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
    pairs = padded[:, ::2] + 16 * padded[:, 1::2]
    if form.layout == "mxfp4_v4":
        return {"weight": byte_tensor("I8", pairs), "scale": byte_tensor("F8_E8M0", scales)}
    tensors = {
        "weight_packed" if form.layout.endswith("packed") else "weight": byte_tensor("U8", pairs),
        "weight_scale": byte_tensor("U8" if form.coding == "mxfp4" else "F8_E4M3", scales),
    }
    if form.layout == "nvfp4":
        tensors["weight_scale_2"] = float_tensor(whole_scale, "f32")
    if form.layout == "nvfp4_packed":
        tensors["weight_global_scale"] = float_tensor(whole_scale.reshape(1), "f32")
    return tensors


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

    def add_integers(self, name: str, values: Integers) -> None:
        self.weights[name] = values.astype(np.float64)
        self.tensors[name] = Tensor("I64", values.shape, values.astype("<i8").tobytes())

    def add_matrix(self, layer: str, rows: int, columns: int, form: Format, gain: float = 1) -> Floats:
        """A random matrix that makes its input about `gain` times as large."""
        size = gain / np.sqrt(columns)
        if form.group == 0:
            return self.add(f"{layer}.weight", self.random.normal(0, size, (rows, columns)), form.element)
        group_of = np.arange(columns) // form.group
        if form.layout == "fp8":
            return self.add_fp8(layer, rows, group_of, form, size)
        if form.coding != "int4":
            return self.add_fp4(layer, rows, group_of, form, size)
        if form.order:
            group_of = np.random.default_rng(form.order).permutation(group_of)
        codes = self.random.integers(0, 16, (rows, columns))
        zeros = self.random.integers(0, 16, (rows, group_of.max() + 1))
        if form.layout == "packed" or form.symmetric:
            zeros[:] = 8
        spread = np.sqrt(2 * (16**2 - 1) / 12)  # of a code less a zero point
        scales = rounded(self.random.uniform(0.5, 1.5, zeros.shape) * size / spread, form.element)
        for leaf, tensor in int4_tensors(form, codes, zeros, scales, group_of).items():
            self.tensors[f"{layer}.{leaf}"] = tensor
        self.weights[f"{layer}.weight"] = (codes - zeros[:, group_of]) * scales[:, group_of]
        return self.weights[f"{layer}.weight"]

    def add_fp8(self, layer: str, rows: int, group_of: Integers, form: Format, size: float) -> Floats:
        """Every fifth row has only subnormal codes, which larger ones would drown out."""
        limits = np.where(np.arange(rows) % 5 == 4, 8, 127)[:, None]
        codes = self.random.integers(0, limits, (rows, len(group_of))) + 128 * self.random.integers(
            0, 2, (rows, len(group_of))
        )
        block_of = np.arange(rows) // form.block_rows
        spread = 100  # of the values of all codes
        scales = rounded(self.random.uniform(0.5, 1.5, (block_of[-1] + 1, group_of[-1] + 1)) * size / spread, "f32")
        self.tensors[f"{layer}.weight"] = Tensor("F8_E4M3", codes.shape, codes.astype("u1").tobytes())
        self.tensors[f"{layer}.weight_scale_inv"] = float_tensor(scales, "f32")
        self.weights[f"{layer}.weight"] = e4m3_values(codes) * scales[block_of][:, group_of]
        return self.weights[f"{layer}.weight"]

    def add_fp4(self, layer: str, rows: int, group_of: Integers, form: Format, size: float) -> Floats:
        """In NVFP4, every fifth row has only scales near the subnormals, 0 among them. A few are negative."""
        codes, shape = self.random.integers(0, 16, (rows, len(group_of))), (rows, group_of[-1] + 1)
        step, whole_scale = size / 2.9, np.array(1.0)  # by the spread of the values of all codes
        if form.coding == "mxfp4":
            stored = 127 + round(np.log2(step)) + self.random.integers(-2, 2, shape)
            scales = 2.0 ** (stored - 127)
        else:
            stored = self.random.integers(0, 23, shape) + np.where(np.arange(rows) % 5 == 4, 0, 104)[:, None]
            stored += 128 * (self.random.random(shape) < 0.05)
            factor = np.array(self.random.uniform(0.5, 1.5) * step / 200)
            divides = form.layout == "nvfp4_packed"
            whole_scale = rounded(np.asarray(1 / factor) if divides else factor, "f32")
            scales = e4m3_values(stored) * (1 / whole_scale if divides else whole_scale)
        for leaf, tensor in fp4_tensors(form, codes, stored, whole_scale).items():
            self.tensors[f"{layer}.{leaf}"] = tensor
        self.weights[f"{layer}.weight"] = e2m1_values(codes) * scales[:, group_of]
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
