"""Matrix products in every weight format, on both sides of the edges of their tiles."""

import pytest
from harness.checkpoint import BF16, F16, F32, awq, fp8
from harness.suite import Suite, steps_of

# Ascending, so that each step ends in memory that is still poisoned.
COUNTS = (1, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)


def plain(depth, channels, form, **steps):
    return lambda graph: graph.linear(graph.noise(depth), channels, form, **steps)


def for_each_head(heads, depth, channels, form):
    return lambda graph: graph.linear(graph.noise(depth, heads), channels, form)


def after_norm(depth, channels, form, **steps):
    return lambda graph: graph.linear(graph.norm(graph.noise(depth, narrow=False)), channels, form, **steps)


def gated(depth, channels, form, **steps):
    def case(graph):
        x = graph.noise(depth)
        return graph.swiglu(graph.linear(x, channels, form, **steps), graph.linear(x, channels, form, **steps))

    return case


def with_residual(case):
    def summed(graph):
        branch = case(graph)
        return graph.add(graph.noise(branch.width, first=3, narrow=False), branch)

    return summed


def past_float16(graph):
    large = graph.linear(graph.noise(16), 128, BF16, gain=1e6)
    return graph.linear(large, 64, awq(64))


# Marlin's shapes come first, where their outputs are aligned. Odd widths then leave the later ones misaligned.
SHAPES = Suite(
    {
        "marlin_one_tile": plain(128, 64, awq(128)),
        "marlin_group_32_bias": plain(128, 192, awq(32), bias=True),
        "marlin_group_64_residual": with_residual(plain(640, 64, awq(64))),
        "marlin_one_group_bf16_scales": plain(384, 64, awq(384, "bf16")),
        "marlin_gated": gated(128, 64, awq(64)),
        "marlin_after_norm": after_norm(256, 64, awq(128)),
        "marlin_for_each_head": for_each_head(2, 128, 64, awq(64)),
        "marlin_input_past_float16": past_float16,
        "marlin_fp8": plain(384, 192, fp8(128), bias=True),
        "marlin_fp8_group_32_gated": gated(128, 64, fp8(32)),
        "fallback_fp8_partial_blocks": plain(200, 130, fp8(128)),
        "fallback_fp8_scale_for_each_row": with_residual(plain(67, 15, fp8(67, block_rows=1))),
        "fallback_half_a_marlin_tile": plain(192, 32, awq(64)),
        "fallback_run_with_three_chunks": plain(448, 16, awq(64)),
        "fallback_group_8": plain(72, 17, awq(8)),
        "fallback_group_20_bias_residual": with_residual(plain(140, 15, awq(20), bias=True)),
        "fallback_group_32_partial": plain(65, 65, awq(32)),
        "fallback_group_48": plain(240, 31, awq(48, "bf16")),
        "fallback_group_128_partial": plain(257, 16, awq(128)),
        "fallback_one_group": plain(63, 129, awq(63)),
        "fallback_gated_bias": gated(40, 33, awq(20), bias=True),
        "fallback_for_each_head": for_each_head(3, 33, 9, awq(11)),
        "fallback_one_weight": plain(1, 1, awq(1)),
        "bf16_whole_tiles": plain(64, 128, BF16),
        "bf16_odd": with_residual(plain(129, 63, BF16, bias=True)),
        "bf16_for_each_head": for_each_head(5, 24, 40, BF16),
        "f16_after_norm": after_norm(127, 33, F16),
        "router_f16_after_norm": after_norm(256, 9, F16, precise=True),
        "router_f32_whole_turns": lambda graph: graph.linear(graph.noise(96, narrow=False), 70, F32, precise=True),
        "router_bf16_after_norm": after_norm(320, 64, BF16, precise=True),
        "router_f32_odd": lambda graph: graph.linear(graph.noise(67, narrow=False), 65, F32, precise=True),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
    noise_width=640,
    other_sms_schedule=steps_of(1, 1, 2, 3, 9),
)

# As wide as a vocabulary, which gets other tiles, and gives a block several rounds.
WIDE = Suite(
    {"marlin": plain(128, 8256, awq(64)), "bf16": plain(24, 8193, BF16)},
    steps_of(1, 2, 4, 17),
    length=24,
    noise_width=128,
    other_sms_schedule=steps_of(1),
)

# Deep enough to go round each load pipeline many times, for Hopper to split K among blocks, and at last too deep for an
# input in shared memory.
DEEP = Suite(
    {
        "marlin": plain(4224, 64, awq(128)),
        "fallback": plain(10944, 16, awq(64)),
        "fp8": plain(7168, 64, fp8(128)),
        "split_gated_bias": gated(2048, 32, awq(128), bias=True),
        "split_residual": with_residual(plain(2112, 20, BF16)),
        "bf16": plain(25000, 3, BF16),
    },
    steps_of(1, 2, 3, 9),
    length=15,
    noise_width=25000,
    other_sms_schedule=steps_of(1),
)


@pytest.mark.parametrize("case", SHAPES.cases)
def test_shapes(run_suite, case):
    run_suite(SHAPES).check(case)


@pytest.mark.parametrize("case", WIDE.cases)
def test_wide(run_suite, case):
    run_suite(WIDE).check(case)


@pytest.mark.parametrize("case", DEEP.cases)
def test_deep(run_suite, case):
    run_suite(DEEP).check(case)
