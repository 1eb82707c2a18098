"""`--cache-type fp8`: the kernels against a reference that rounds its rows alike, and whole models."""

from dataclasses import replace

import numpy as np
import pytest
from harness.devices import CPU, CPU_FAST
from harness.numbers import rounded
from harness.suite import ALL_BUT_THE_LAST, Suite, cut_to_fit
from test_attention_kernels import absorbed, expanded, latent
from test_sparse_kernels import BUT_TOKEN_AND_PROMPT, DENSE_PROGRAMS, selected, window_and_blocks
from test_storyteller import PERPLEXITY, STORYTELLER, perplexity_of
from test_windows import grouped

FP8 = ("--cache-type", "fp8")


def far_from_one(graph):
    """Queries and values pass f16's range at both ends. A key has an outlier, and some rows are zeros."""
    draw = graph.random
    sizes = 2.0 ** draw.integers(-8, 9, (*graph.rows, 1)) * (draw.random((*graph.rows, 1)) > 0.1)
    keys = draw.normal(size=(*graph.rows, 16)) * 2.0**-20 * np.array([100] + [1] * 15)
    values = draw.normal(size=(*graph.rows, 16)) * sizes * 2.0**20
    rows = graph.input(rounded(np.concatenate([keys, values], axis=-1), "bf16"))
    query = graph.input(rounded(draw.normal(size=(*graph.rows, 16)) * 2.0**20 / np.array([100] + [1] * 15), "bf16"))
    return graph.attention(graph.reshape(query, 1, 16), rows, 16, 16, -0.25)


def every_kind_of_step(max_tokens):
    """Prompts, also on top of a cache, and then decodes and a short chunk, across the edges of pages."""
    if max_tokens == 1:
        return [{0: 1}] * 67
    return cut_to_fit([{0: 50, 1: 63}, {0: 85, 1: 1}, {0: 1, 1: 1}, {1: 1, 0: 5}], max_tokens)


SHAPES = Suite(
    {
        "latent_deepseek_widths": latent(2, 512, 64),
        "latent_with_a_head_in_each_lane": latent(9, 40, 16),
        "absorbed_in_pieces": absorbed(1, 96, 32, 32, 64),
        "value_inside_a_piece_and_a_window": grouped(21),
        "far_from_one": far_from_one,
    },
    every_kind_of_step,
    length=141,
    texts=2,
    noise_width=1728,
    piece_pages=2,
    shuffle_pages=True,
    runs_long=False,
    left_out=ALL_BUT_THE_LAST - {"token"},
    cache_type="fp8",
)

# Hopper takes these with wgmma.
WIDE = Suite(
    {
        "key_and_value": expanded(2, 2, 128, 64),
        "33_heads": latent(33, 256, 64),
        "33_heads_in_lists": window_and_blocks(4, 2, 60, heads=33, width=256),
    },
    lambda _: [{0: 68}, {0: 1, 1: 1}, {0: 2}],
    length=72,
    noise_width=10 * 256,
    shuffle_pages=True,
    runs_long=False,
    left_out=DENSE_PROGRAMS | ALL_BUT_THE_LAST,
    cache_type="fp8",
)

LISTS = Suite(
    {"selected": selected(20), "window_and_blocks": window_and_blocks(4, 2, 21)},
    every_kind_of_step,
    length=141,
    texts=2,
    noise_width=128,
    shuffle_pages=True,
    runs_long=False,
    left_out=BUT_TOKEN_AND_PROMPT | {"token"},
    cache_type="fp8",
)


@pytest.mark.parametrize("case", SHAPES.cases)
def test_shapes(run_suite, case):
    run_suite(SHAPES).check(case)


@pytest.mark.cuda_only
@pytest.mark.parametrize("case", WIDE.cases)
def test_wide(run_suite, case):
    run_suite(WIDE).check(case)


@pytest.mark.parametrize("case", LISTS.cases)
def test_lists(run_suite, case):
    run_suite(LISTS).check(case)


@pytest.mark.parametrize("arch", ["generic", "native"])
def test_the_fast_kernels_of_the_cpu(tmp_path, arch):
    """The absorbed matrices would be rounded, and all else is held to float32's tolerance."""
    suite = replace(SHAPES, cases={name: case for name, case in SHAPES.cases.items() if "absorbed" not in name})
    outcome = suite.run(replace(CPU_FAST, flags=(*CPU_FAST.flags, "--arch", arch), roundoff=CPU.roundoff), tmp_path)
    for case in suite.cases:
        outcome.check(case)


def test_a_trained_model_predicts_nearly_as_well(tmp_path):
    rise = perplexity_of(CPU.compile(STORYTELLER, tmp_path / "artifact", *FP8)) / PERPLEXITY - 1
    assert 1e-4 < abs(rise) < 0.01
