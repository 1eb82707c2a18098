"""The arithmetic of sparse attention and of hyper-connections, for the kernels' tests and the models' alike."""

import numpy as np
from numpy.typing import NDArray

from harness.numbers import Floats
from harness.routing import sigmoid, softmax

Mask = NDArray[np.bool_]


def visible(tokens: int, tokens_per_row: int = 1, window: int = 0) -> Mask:
    """[token, row]: whether the token sees the row."""
    seen = (np.arange(tokens)[:, None] + 1) // tokens_per_row
    rows = np.arange(tokens // tokens_per_row)
    return (rows < seen) & (rows >= seen - (window or tokens))


def select(query: Floats, weights: Floats, keys: Floats, seen: Mask, kept: int) -> Mask:
    """The best rows that each token sees, and of equals the earlier. Any leading dimensions are texts."""
    scores = np.einsum("...th,...thr->...tr", weights, np.einsum("...thd,...rd->...thr", query, keys).clip(0))
    ranks = np.argsort(np.where(seen, -scores, np.inf), axis=-1, kind="stable").argsort(axis=-1)
    return seen & (ranks < kept)


def attention_weights(scores: Floats, seen: Mask, sinks: Floats | None = None) -> Floats:
    """`scores` are [..., head, token, row]."""
    column = np.full(scores.shape[-3], -np.inf) if sinks is None else sinks
    extra = np.broadcast_to(column[:, None, None], (*scores.shape[:-1], 1))
    return softmax(np.concatenate([np.where(seen[..., None, :, :], scores, -np.inf), extra], -1))[..., :-1]


def pool(values: Floats, gates: Floats, offsets: Floats, width: int) -> Floats:
    """A row for each whole block of one text's tokens."""
    ratio, parts = len(offsets), values.shape[-1] // width
    rows = np.empty((len(values) // ratio, width))
    for block in range(len(rows)):
        first = (block + 1 - parts) * ratio
        tokens = np.arange(max(first, 0), (block + 1) * ratio)[:, None]
        columns = (tokens - first) // ratio * width + np.arange(width)
        shares = softmax((gates[tokens, columns] + offsets[tokens % ratio, columns]).T).T
        rows[block] = (shares * values[tokens, columns]).sum(axis=0)
    return rows


def join_streams(streams: Floats, logits: Floats, scale: Floats, base: Floats, epsilon: float) -> Floats:
    count = streams.shape[-2]
    joined: Floats = ((sigmoid(logits[..., :count] * scale[0] + base[:count]) + epsilon)[..., None] * streams).sum(-2)
    return joined


def stream_mixture(logits: Floats, scale: Floats, base: Floats, iterations: int, epsilon: float) -> Floats:
    """[..., next stream, stream or branch]"""
    count = round(np.sqrt(len(base) + 1)) - 1
    scaled = logits * np.repeat(scale, [count, count, count * count]) + base
    matrix = softmax(scaled[..., 2 * count :].reshape(*logits.shape[:-1], count, count)) + epsilon
    for axis in [-2, -1] * (iterations - 1) + [-2]:
        matrix = matrix / (matrix.sum(axis=axis, keepdims=True) + epsilon)
    return np.concatenate([matrix.swapaxes(-1, -2), 2 * sigmoid(scaled[..., count : 2 * count, None])], axis=-1)


def mix_streams(streams: Floats, branch: Floats, mixture: Floats) -> Floats:
    return np.asarray(mixture @ np.concatenate([streams, branch[..., None, :]], axis=-2))
