"""Number formats, and how far a result may be from the exact one because of them."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# The largest relative error of one rounding.
BFLOAT16_ROUNDOFF = 2.0**-8
FLOAT32_ROUNDOFF = 2.0**-24
# A byte is off by up to 1/254 of the largest value of its run, which is about three times a typical one.
BYTE_ROUNDOFF = 3 / 254

# Errors are sums of many independent roundings. The estimates of their deviation take each rounding at its coarsest,
# so no result among the suite's millions is expected this many deviations out.
DEVIATIONS = 6


def bfloat16_bits(values: Floats) -> NDArray[np.uint16]:
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def rounded(values: Floats, element: str) -> Floats:
    """The nearest values of `element`, which is f32, f16 or bf16."""
    if element == "bf16":
        return (bfloat16_bits(values).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    return values.astype({"f32": np.float32, "f16": np.float16}[element]).astype(np.float64)


def nearest_in_8_bits(ratios: Floats, mantissa_bits: int) -> tuple[Floats, Floats]:
    """The nearest values of e4m3 or e3m4, and the distance between the values that each entry could take."""
    steps = np.maximum(np.ldexp(1.0, np.frexp(ratios)[1] - 1 - mantissa_bits), {3: 2.0**-9, 4: 2.0**-6}[mantissa_bits])
    return np.rint(ratios / steps) * steps, steps


def activated_in_8_bits(rows: Floats) -> tuple[Floats, Floats]:
    """The same for each row as `--activations fp8` rounds it."""
    entries = rows.astype(np.float32)
    tops = np.abs(entries).reshape(*rows.shape[:-1], -1, 16).max(axis=-1)
    top = np.maximum(tops.max(axis=-1, keepdims=True), np.float32(2.0**-100))
    inverse, choices = np.float32(1) / top, np.arange(128, 256, 16, dtype=np.float32)

    def squares_with(code: np.float32) -> Integers:
        exact = tops.astype(np.float64) * (code * inverse)
        errors = (exact - nearest_in_8_bits(exact, 3)[0]).astype(np.float32) * (np.float32(2048) / code)
        return np.asarray((errors * errors).astype(np.int64).sum(axis=-1, keepdims=True))

    best = choices[np.argmin([squares_with(code) for code in choices], axis=0)]
    codes, steps = nearest_in_8_bits((entries * (best * inverse)).astype(np.float64), 3)
    return codes * (top / best), steps * (top / best)


def cached_in_8_bits(run: Floats, mantissa_bits: int) -> tuple[Floats, Floats]:
    """The same for each row as a cache holds it."""
    largest = {3: 448, 4: 31}[mantissa_bits]
    entries = run.astype(np.float32)
    scales = np.maximum(np.abs(entries).max(axis=-1, keepdims=True) / np.float32(largest), np.float32(2.0**-100))
    codes, steps = nearest_in_8_bits((entries / scales).astype(np.float64), mantissa_bits)
    return codes * scales, steps * scales


def assert_close(actual: Floats, exact: Floats, deviation: Floats, context: str = "") -> None:
    assert actual.shape == exact.shape, f"{context}: the shape is {actual.shape}, not {exact.shape}"
    tolerance = np.broadcast_to(DEVIATIONS * deviation, exact.shape)
    wrong = np.argwhere(~(np.abs(actual - exact) <= tolerance))  # in this form a NaN is wrong too
    if len(wrong) > 0:
        first = tuple(wrong[0])
        raise AssertionError(
            f"{context}: {len(wrong)} of {exact.size} results are wrong, in rows {np.unique(wrong[:, 0])[:12]} and "
            f"columns {np.unique(wrong[:, 1])[:12]}. The first is {actual[first]:.6g}, not {exact[first]:.6g} "
            f"± {tolerance[first]:.2g}"
        )
