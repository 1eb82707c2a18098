"""Latent and expanded attention over shuffled cache pages: decoding, prompts, and both in one step."""

import functools

import numpy as np
import pytest
from harness.checkpoint import BF16
from harness.suite import ALL_BUT_THE_LAST, CHUNK_PROGRAMS, Suite, cut_to_fit

# Sequence 0 decodes across each edge, between prompt chunks on top of its cache. The others end their prompts on and
# around the edges, and decode before, between and after other sequences' chunks.
MIXED_STEPS = [
    {0: 1},
    {0: 13},
    {0: 1, 1: 16},
    {0: 1, 1: 1},
    {2: 65, 0: 1, 1: 15},
    {0: 14, 2: 1, 1: 31},
    {0: 1, 1: 1, 2: 1},
    {0: 1, 1: 1, 2: 1},
    {0: 30},
    {0: 1},
    {0: 1},
    {0: 62},
    {0: 1},
    {0: 1},
    {0: 1, 1: 1, 2: 1},
]
# More sequences than one SM has blocks, so that some contexts are not split at all.
CROWD = [dict.fromkeys(range(3, 12), 2), dict.fromkeys(range(12), 1)]


def mixed_steps(max_tokens):
    # One token at a time, a single sequence meets every edge.
    return [{0: 1}] * 131 if max_tokens == 1 else cut_to_fit(MIXED_STEPS + CROWD, max_tokens)


def decode_after_a_prompt(max_tokens):
    return cut_to_fit([{0: 63}, {0: 1}, {0: 1, 1: 1}, {0: 1, 1: 1}], max_tokens)


def queries(graph, heads, width):
    """Many heads take overlapping windows of the noise, since the table has a row of noise for each logit."""
    window = graph.noise_block.width // width - 1
    if window < heads:
        window -= 1  # room for the windows' offsets
    windows = [
        graph.noise(min(window, heads - head) * width, first=width + 8 * (head // window))
        for head in range(0, heads, window)
    ]
    return graph.reshape(functools.reduce(graph.concat, windows), heads, width)


def latent(heads, rank, rope, sharpness=1):
    def case(graph):
        width = rank + rope
        query, rows = queries(graph, heads, width), graph.noise(width)
        return graph.attention(query, rows, 0, rank, sharpness / np.sqrt(width))

    return case


def absorbed(heads, rank, nope, rope, value_width):
    """As absorb-mla leaves it. The last product may take over the merge of the splits, and prompts may expand it."""

    def case(graph):
        rows = graph.noise(rank + rope)
        own, shared = graph.noise(nope, heads, first=rows.width), graph.noise(rope, heads, rows.width + heads * nope)
        query = graph.concat(graph.linear(own, rank, BF16), shared)
        return graph.linear(graph.attention(query, rows, 0, rank, 1 / np.sqrt(rows.width)), value_width, BF16)

    return case


def expanded(heads, cached_heads, key_width, value_width):
    def case(graph):
        rows = graph.noise(key_width + value_width, cached_heads)
        query = graph.noise(key_width, heads, first=cached_heads * rows.width)
        return graph.attention(query, rows, key_width, value_width, 1 / np.sqrt(key_width))

    return case


SHAPES = Suite(
    {
        "latent_deepseek_widths": latent(2, 512, 64),
        "absorbed_20_heads": absorbed(20, 40, 8, 16, 8),
        "absorbed_whole_tiles": absorbed(1, 128, 32, 32, 64),
        "latent_scores_whose_exponential_overflows": latent(3, 16, 8, sharpness=40),
        "latent_whose_heads_fill_blocks_unevenly": latent(9, 16, 8),
        "expanded_deepseek_widths": expanded(2, 2, 192, 128),
        "grouped_query": expanded(6, 2, 24, 8),
    },
    mixed_steps,
    length=131,
    texts=3,
    noise_width=1728,
    other_sms_schedule=decode_after_a_prompt,
    shuffle_pages=True,
    runs_long=False,
    left_out=CHUNK_PROGRAMS - {"quarter_chunk"},
)


def long_context(max_tokens):
    return cut_to_fit([{0: 300, 1: 70}, {1: 3, 0: 349}, {0: 1, 1: 1}], max_tokens) if max_tokens > 1 else [{0: 1}] * 391


# Long enough for each split, and each prompt tile, to go round its load pipeline.
LONG = Suite(
    {
        "latent": latent(1, 24, 8),
        "absorbed_in_pieces": absorbed(1, 96, 32, 32, 64),
        "absorbed_in_pieces_with_values_of_128": absorbed(1, 160, 32, 32, 128),
    },
    long_context,
    length=650,
    texts=2,
    noise_width=256,
    piece_pages=5,
    shuffle_pages=True,
    runs_long=False,
    left_out=CHUNK_PROGRAMS - {"half_chunk"},
)


def many_heads_steps(max_tokens):
    """Three pages go round Hopper's two stages. The others' contexts are split, or end at a page's edge."""
    return cut_to_fit(
        [{0: 130, 1: 63}, {0: 1, 1: 1, 2: 1}, {1: 1}] if max_tokens > 16 else [{0: 2}, {0: 1, 1: 1}], max_tokens
    )


# More heads than one block takes, and enough for Hopper to use wgmma.
MANY_HEADS = Suite(
    {"latent_72_heads": latent(72, 256, 0), "negative_scale": latent(33, 256, 64, sharpness=-1)},
    many_heads_steps,
    length=131,
    texts=2,
    noise_width=10 * 256,
    shuffle_pages=True,
    runs_long=False,
    left_out=CHUNK_PROGRAMS,
)


def long_prompts(max_tokens):
    return cut_to_fit([{0: 290, 1: 100}, {1: 157, 0: 1}], max_tokens)


# Hopper takes one or two pages at a time by the width. A block has several tiles of rows, of more than one sequence.
PROMPT_WIDTHS = Suite(
    {"64": expanded(3, 1, 64, 64), "128": expanded(2, 2, 128, 128), "256": expanded(1, 1, 256, 256)},
    long_prompts,
    length=291,
    texts=2,
    noise_width=768,
    shuffle_pages=True,
    runs_long=False,
    left_out=ALL_BUT_THE_LAST,
)


@pytest.mark.cuda_only
@pytest.mark.parametrize("case", PROMPT_WIDTHS.cases)
def test_prompt_widths(run_suite, case):
    run_suite(PROMPT_WIDTHS).check(case)


@pytest.mark.parametrize("case", MANY_HEADS.cases)
def test_many_heads(run_suite, case):
    run_suite(MANY_HEADS).check(case)


@pytest.mark.parametrize("case", SHAPES.cases)
def test_shapes(run_suite, case):
    run_suite(SHAPES).check(case)


@pytest.mark.parametrize("case", LONG.cases)
def test_long_context(run_suite, case):
    run_suite(LONG).check(case)
