"""`--activations fp8`: the kernels against a reference that rounds their inputs alike, and the flag."""

import json
from dataclasses import replace

import pytest
from harness.checkpoint import fp8
from harness.numbers import activated_in_8_bits, rounded
from harness.suite import ALL_BUT_THE_LAST, Suite, steps_of
from harness.tools import COMPILE, V2_LITE_CONFIG, refuse, succeed
from test_expert_kernels import crowded_route, spread_route
from test_linear_kernels import with_residual

COUNTS = (17, 33, 64, 65, 129)
FP8 = ("--activations", "fp8")


def in_8_bits(x):
    values, steps = activated_in_8_bits(x.exact)
    if x.variance.any():  # any error could tip a code
        return replace(x, variance=x.variance + steps**2 / 12)
    return replace(x, exact=values)


def plain(depth, channels, form, heads=0, **steps):
    return lambda graph: graph.linear(in_8_bits(graph.noise(depth, heads)), channels, form, **steps)


def far_from_one(graph):
    """Rows of any size, with an outlier, or of zeros."""
    draw = graph.random
    sizes = 2.0 ** draw.integers(-40, 21, (*graph.rows, 1)) * (draw.random((*graph.rows, 1)) > 0.1)
    rows = draw.normal(size=(*graph.rows, 256)) * 2.0 ** draw.integers(-8, 1, (*graph.rows, 1))
    rows[..., 77] = draw.choice([-448, 446, 448, 450], graph.rows)
    return graph.linear(in_8_bits(graph.input(rounded(rows * sizes, "bf16"))), 64, fp8(128))


def mlp(graph):
    x, route = in_8_bits(graph.noise(256)), spread_route(graph, 2, 3)
    hidden = graph.swiglu(graph.linear(x, 128, fp8(128), route), graph.linear(x, 128, fp8(128), route))
    return graph.combine(graph.linear(in_8_bits(hidden), 64, fp8(128), route), route)


def experts_with_their_own_inputs(graph):
    return graph.linear(in_8_bits(graph.noise(128, 2)), 64, fp8(128), crowded_route(graph, 2, 4))


PRODUCTS = Suite(
    {
        "blocks_with_a_bias": plain(384, 320, fp8(128), bias=True),
        "a_scale_for_each_channel": with_residual(plain(256, 70, fp8(256, block_rows=1))),
        "deep_enough_to_split": plain(8320, 64, fp8(128)),
        "for_each_head": plain(128, 64, fp8(128), heads=3),
        "far_from_one": far_from_one,
        "mlp": mlp,
        "experts_with_their_own_inputs": experts_with_their_own_inputs,
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
    noise_width=8320,
    left_out=ALL_BUT_THE_LAST - {"batch"},
    activations="fp8",
)


@pytest.mark.hopper_only
@pytest.mark.parametrize("case", PRODUCTS.cases)
def test_products(run_suite, case):
    run_suite(PRODUCTS).check(case)


def summary_of(folder, quantisation, *flags):
    config = json.loads(V2_LITE_CONFIG.read_text()) | {"num_hidden_layers": 2, "quantization_config": quantisation}
    (folder / "model.json").write_text(json.dumps(config))
    result = succeed(COMPILE, folder / "model.json", "--report", folder / "report.json", *flags)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("scheme", "flags", "is_suggested"),
    [
        ("dynamic", ("--arch", "sm_90"), True),
        ("static", ("--arch", "sm_90"), False),
        ("dynamic", ("--arch", "sm_80"), False),
        ("dynamic", ("--arch", "sm_90", *FP8), False),
    ],
)
def test_the_summary_suggests_it_where_the_checkpoint_asks_for_it(tmp_path, scheme, flags, is_suggested):
    quantisation = {"quant_method": "fp8", "activation_scheme": scheme, "weight_block_size": [128, 128]}
    assert ("--activations fp8" in summary_of(tmp_path, quantisation, *flags)) == is_suggested


def test_the_summary_does_not_suggest_it_for_blocks_that_cannot_take_it(tmp_path):
    quantisation = {"quant_method": "fp8", "weight_block_size": [64, 64]}
    assert "--activations fp8" not in summary_of(tmp_path, quantisation, "--arch", "sm_90")


def test_it_warns_where_no_linear_takes_it(tmp_path):
    assert "--activations fp8 has no effect" in summary_of(tmp_path, {"quant_method": "awq"}, "--arch", "sm_90", *FP8)


@pytest.mark.parametrize("flags", [("--arch", "sm_80"), ("--target", "cpu")])
def test_other_targets_refuse_it(flags):
    assert "--activations fp8 is for --arch sm_90" in refuse(
        COMPILE, V2_LITE_CONFIG, *flags, *FP8, "--print-pipeline", status=2
    )
