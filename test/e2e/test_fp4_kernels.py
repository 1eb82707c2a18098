"""Products with MXFP4 and NVFP4 weights. The tiles' edges are those of the other formats, so few shapes serve here."""

from functools import reduce

import pytest
from harness.checkpoint import MXFP4, NVFP4
from harness.suite import CHUNK_PROGRAMS, Suite, steps_of
from test_expert_kernels import mixture, spread_route
from test_linear_kernels import gated, plain

COUNTS = (1, 1, 3, 8, 9, 16, 17, 64, 65, 129)


def joined(graph):
    """Each matrix has a factor of its own, and their seams lie within a strip and past a band."""
    x = graph.noise(75)
    return reduce(graph.concat, [graph.linear(x, channels, NVFP4) for channels in (5, 6, 60, 3)])


PRODUCTS = Suite(
    {
        "marlin_mxfp4_gated": gated(256, 64, MXFP4),
        # One token's three slots do not share the warps evenly, so a warp meets several experts' factors.
        "marlin_nvfp4_experts": mixture(spread_route, 2, 3, 128, 128, NVFP4, shared=1),
        "fallback_nvfp4_joined": joined,
        "fallback_mxfp4_partial_group": plain(130, 17, MXFP4, bias=True),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
    noise_width=256,
    other_sms_schedule=steps_of(1),
    runs_long=False,
    left_out=CHUNK_PROGRAMS | {"token_early", "batch"},
)


@pytest.mark.parametrize("case", PRODUCTS.cases)
def test_products(run_suite, case):
    run_suite(PRODUCTS).check(case)
