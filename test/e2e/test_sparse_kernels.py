"""Selections, compressed rows, lists of keys and hyper-connections."""

import numpy as np
import pytest
from harness import sparse
from harness.graph import Selection, Value, literal
from harness.numbers import FLOAT32_ROUNDOFF
from harness.reference import rms, rotate
from harness.suite import ALL_BUT_THE_LAST, Suite, cut_to_fit, steps_of
from test_attention_kernels import queries

DENSE_PROGRAMS = frozenset(f"{name}_dense" for name in [*ALL_BUT_THE_LAST, "prompt"])
# Every program but the one for a single token has the same kernels for these ops.
BUT_TOKEN_AND_PROMPT = DENSE_PROGRAMS | ALL_BUT_THE_LAST - {"token"}


def operands(*values):
    return f"{', '.join(each.name for each in values)} : {', '.join(each.type for each in values)}"


def whole_numbers(graph, width, largest):
    return graph.input(graph.random.integers(-largest, largest + 1, (*graph.rows, width)).astype(float))


def select(graph, kept, heads=3, width=8, largest=2, keys=None):
    """Whole numbers give exact scores on every device, and many ties."""
    keys = graph.cache(keys or whole_numbers(graph, width, largest))
    query = graph.reshape(whole_numbers(graph, heads * width, largest), heads, width)
    weights = whole_numbers(graph, heads, largest)
    result = f"!model.selection<{kept}>"
    name = graph.emit(f"model.select {operands(query, weights, keys)} -> {result}")
    return Selection(name, result, sparse.select(query.exact, weights.exact, keys.rows[:, :, 0], keys.seen, kept))


def selected(kept, **indexer):
    """A flat softmax makes each row count, and one wrong row show."""

    def case(graph):
        return graph.attend(
            graph.noise(16, 2, 16), graph.cache(graph.noise(16)), 0, 16, 0.02, select(graph, kept, **indexer)
        )

    return case


def rising_scores(graph):
    """For about half the tokens, every row beats all before it, so the lists fill as often as they can."""
    keys = graph.input(
        np.arange(graph.rows[1])[:, None] // np.array([16, 1]) % [256, 16] @ [[16] + [0] * 7, [0, 1] + [0] * 6]
    )
    return selected(9, heads=1, keys=keys)(graph)


def shared_by_expanded_heads(graph):
    selection = select(graph, 20)
    results = [
        graph.attend(graph.noise(8, 4, first), graph.cache(graph.noise(16, 2)), 8, 8, 0.3, selection)
        for first in (32, 64)
    ]
    return graph.concat(*results)


def compressed(graph, ratio, parts, width, pairs):
    pending = graph.cache(graph.noise(2 * parts * width), window=parts * ratio)
    offset, offset_type, offsets = graph.vector(graph.random.normal(size=(ratio, parts * width)))
    norm, norm_type, gains = graph.vector(graph.random.uniform(0.5, 1.5, width))
    rope, rope_type, frequencies = graph.vector(0.5 ** np.arange(pairs))
    pooled = np.stack([sparse.pool(*np.split(text[:, 0], 2, axis=1), offsets, width) for text in pending.rows])
    rows = pooled / rms(pooled, 0.01) * gains
    angles = np.outer(ratio * np.arange(rows.shape[1]), frequencies)
    rows[..., -2 * pairs :] = rotate(rows[..., -2 * pairs :], angles, adjacent=True)
    exact = np.zeros((*graph.rows, width))
    exact[:, ratio - 1 :: ratio] = rows
    op = (
        f"model.compress {pending.name} offsets({offset} : {offset_type}) norm({norm} : {norm_type}) epsilon 1.0e-2 "
        f"rope({rope} : {rope_type}) : {pending.type}"
    )
    # The pool cancels, so its error follows the size of its terms.
    return graph.cache(graph.computed(op, exact, np.full_like(exact, (64 * FLOAT32_ROUNDOFF) ** 2)), every=ratio)


def window_and_blocks(ratio, parts, window, heads=3, width=16, pairs=2):
    def case(graph):
        history, recent = (
            compressed(graph, ratio, parts, width, pairs),
            graph.cache(graph.noise(width, first=8), window),
        )
        sinks = graph.random.normal(1, 2, heads)
        return graph.attend(queries(graph, heads, width), history, 0, width, width**-0.5, recent=recent, sinks=sinks)

    return case


def window_with_sinks(graph):
    return graph.attend(
        graph.noise(16, 9, 16), graph.cache(graph.noise(16), 21), 0, 16, 0.25, sinks=np.linspace(-4, 90, 9)
    )


def list_steps(max_tokens):
    """Chunks end inside blocks. Few tokens are split over the workers, and many are not."""
    if max_tokens == 1:
        return [{0: 1}] * 133
    decodes = [{0: 1, 1: 1}] * 3
    return cut_to_fit([{0: 125, 1: 62}, *decodes, {0: 5, 1: 3}, {0: 130, 2: 1, 1: 1}, *decodes, {0: 1}], max_tokens)


def few_after_many(max_tokens):
    return [{0: 1}] * 40 if max_tokens == 1 else [{0: 99}, {0: 1}, {0: 2, 1: 1}]


LISTS = Suite(
    {
        "one_row": selected(1),
        "more_than_a_stage": selected(70, heads=9, width=40, largest=9),
        "wide_enough_for_wgmma": selected(20, heads=9, width=64),
        "all_scores_equal": selected(7, largest=0),
        "rising_scores": rising_scores,
        "shared_by_expanded_heads": shared_by_expanded_heads,
        "window_with_sinks": window_with_sinks,
        "overlapping_blocks_of_4": window_and_blocks(4, 2, 21),
        "blocks_of_128": window_and_blocks(128, 1, 128),
        "blocks_of_6_in_three_parts": window_and_blocks(6, 3, 18, heads=9, width=72, pairs=36),
    },
    list_steps,
    length=267,
    texts=2,
    noise_width=720,
    other_sms_schedule=few_after_many,
    shuffle_pages=True,
    left_out=BUT_TOKEN_AND_PROMPT,
)


def many_selected_heads(graph):
    return graph.attend(
        queries(graph, 33, 320), graph.cache(graph.noise(320)), 0, 256, 0.02, select(graph, 66, 64, 128, 1)
    )


# Enough heads for Hopper to use wgmma, more keys than one of its stages, and an indexer of V3.2's size.
MANY_HEADS = Suite(
    {"selected": many_selected_heads, "window_and_blocks": window_and_blocks(4, 2, 60, heads=33, width=256)},
    lambda _: [{0: 70}, {0: 1}, {0: 1, 1: 1}],
    length=72,
    noise_width=10 * 256,
    shuffle_pages=True,
    runs_long=False,
    left_out=DENSE_PROGRAMS | ALL_BUT_THE_LAST,
)


def in_float32(graph, op, exact):
    """For an op that rounds nothing on any device, and whose terms are of about 1."""
    return graph.value(op, exact, np.full_like(exact, (32 * FLOAT32_ROUNDOFF) ** 2))


def connection(count, width, iterations):
    def case(graph):
        streams, branch = graph.noise(width, count, narrow=False), graph.noise(width, first=3, narrow=False)
        logits = graph.input(graph.random.normal(size=(*graph.rows, count * (count + 2))))
        scale, scale_type, scales = graph.vector(graph.random.uniform(0.5, 2, 3))
        base, base_type, bases = graph.vector(graph.random.normal(size=logits.width))
        weights, types = f"{logits.name}, {scale}, {base}", f"{logits.type}, {scale_type}, {base_type}"
        joined = in_float32(
            graph,
            f"model.join_streams {streams.name}, {weights} epsilon 1.0e-2 : {streams.type}, {types}",
            sparse.join_streams(streams.exact, logits.exact, scales, bases, 0.01),
        )
        mixture = in_float32(
            graph,
            f"model.stream_mixture {weights} iterations {iterations} epsilon 1.0e-2 : {types}",
            sparse.stream_mixture(logits.exact, scales, bases, iterations, 0.01),
        )
        mixed = in_float32(
            graph,
            f"model.mix_streams {operands(streams, branch, mixture)}",
            sparse.mix_streams(streams.exact, branch.exact, mixture.exact),
        )
        return graph.concat(joined, graph.reshape(mixed, -1))

    return case


def layer_norm(graph):
    x = graph.reshape(graph.input(graph.random.normal(3, 0.5, (*graph.rows, 2 * 37))), 2, 37)
    (weight, vector_type, gains), (bias, _, offsets) = (graph.vector(graph.random.normal(size=37)) for _ in range(2))
    centred = x.exact - x.exact.mean(axis=-1, keepdims=True)
    op = f"model.layer_norm {x.name}, {weight}, {bias} epsilon {literal(0.1)} : {x.type}, {vector_type}, {vector_type}"
    result = in_float32(graph, op, centred / rms(centred, 0.1) * gains + offsets)
    return Value(result.name, result.exact, result.variance + graph.rounding(result.exact))


ROWS = Suite(
    {
        "four_streams": connection(4, 64, 20),
        "one_stream": connection(1, 7, 1),
        "seven_streams": connection(7, 10, 3),
        "layer_norm": layer_norm,
        "swiglu_with_a_limit": lambda graph: graph.swiglu(graph.noise(35), graph.noise(35, first=40), limit=0.75),
    },
    steps_of(1, 1, 70),
    length=72,
    noise_width=256,
    runs_long=False,
    left_out=BUT_TOKEN_AND_PROMPT,
)


@pytest.mark.parametrize("case", LISTS.cases)
def test_lists(run_suite, case):
    run_suite(LISTS).check(case)


@pytest.mark.cuda_only
@pytest.mark.parametrize("case", MANY_HEADS.cases)
def test_many_heads(run_suite, case):
    run_suite(MANY_HEADS).check(case)


@pytest.mark.parametrize("case", ROWS.cases)
def test_rows(run_suite, case):
    run_suite(ROWS).check(case)
