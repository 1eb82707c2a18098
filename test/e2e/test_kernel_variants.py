"""Each tile that tuning may choose. The cases of a kind differ a little in shape, so that each is a site of its own."""

import numpy as np
import pytest
from harness.checkpoint import awq
from harness.routing import Router
from harness.suite import Suite, cut_to_fit

DEPTH = 17 * 64  # enough for 8 warps to share, and to go round a pipeline


def plain(channels):
    return lambda graph: graph.linear(graph.noise(DEPTH, first=channels), channels, awq(64))


def experts(channels):
    def case(graph):
        route = graph.route(graph.input(graph.random.normal(0, 1, (*graph.rows, 8))), Router("greedy", 1))
        return graph.linear(graph.noise(320), channels, awq(64), route)

    return case


def latent(heads):
    def case(graph):
        query, rows = graph.noise(320, heads, first=320), graph.noise(320)
        return graph.attention(query, rows, 0, 256, 1 / np.sqrt(320))

    return case


def ragged_steps(max_tokens):
    return cut_to_fit([{0: min(max_tokens, 66)}, {0: 1, 1: 1}], max_tokens)


VARIANTS = Suite(
    {
        **{f"plain_{number}": plain(8 * number) for number in range(1, 17)},
        **{f"experts_{number}": experts(8 * number) for number in range(1, 15)},
        **{f"latent_{heads}": latent(heads) for heads in range(1, 11)},
    },
    ragged_steps,
    length=67,
    texts=2,
    noise_width=11 * 320,
    runs_long=False,
    spreads_variants=True,
)


@pytest.mark.cuda_only
def test_variants(run_suite):
    for case in VARIANTS.cases:
        run_suite(VARIANTS).check(case)
