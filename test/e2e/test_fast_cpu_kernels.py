"""The kernels of the CPU's `fast` precision, on inputs that it rounds without loss, and so to float32's tolerance."""

from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import awq
from harness.devices import CPU, CPU_ARCHITECTURES, CPU_FAST, require_cpu_architecture
from harness.routing import Router
from harness.suite import Suite, steps_of
from test_attention_kernels import latent, mixed_steps

COUNTS = (1, 1, 2, 3, 4, 5, 9, 33)


def exact_bytes(graph, width, heads=0, fill=None):
    """Each run of 32 is whole numbers up to 127, which one of them reaches, times a power of two of its own."""
    shape = (*graph.rows, width * max(heads, 1) // 32, 32)
    runs = graph.random.integers(-127, 128, shape) if fill is None else np.full(shape, fill)
    runs[..., 5] = np.where(runs[..., 5] < 0, -127, 127)
    flat = graph.input((runs * 2.0 ** graph.random.integers(-9, -5, (*shape[:-1], 1))).reshape(*graph.rows, -1))
    return graph.reshape(flat, heads, width) if heads else flat


def plain(depth, channels, form, fill=None, **steps):
    return lambda graph: graph.linear(exact_bytes(graph, depth, fill=fill), channels, form, **steps)


def gated(graph):
    x = exact_bytes(graph, 64)
    return graph.swiglu(graph.linear(x, 48, awq(64)), graph.linear(x, 48, awq(64)))


def experts(heads):
    def case(graph):
        route = graph.route(graph.input(graph.random.normal(size=(*graph.rows, 5))), Router("greedy", 2))
        return graph.combine(graph.linear(exact_bytes(graph, 64, heads), 32, awq(32), route), route)

    return case


LINEARS = Suite(
    {
        "one_run": plain(32, 16, awq(32)),
        "group_64_bias": plain(192, 144, awq(64), bias=True),
        "group_128_bf16_scales": plain(256, 32, awq(128, "bf16")),
        "one_group": plain(352, 16, awq(352)),
        "largest_sums": plain(128, 128, awq(128), fill=-127),
        "zeros": lambda graph: graph.linear(graph.input(np.zeros(64)), 16, awq(64), bias=True),
        "gated": gated,
        "experts_of_one_input": experts(0),
        "experts_with_an_input_each": experts(2),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
)

ATTENTION = Suite(
    {
        "deepseek_widths": latent(16, 512, 64),
        "20_heads_of_odd_widths": latent(20, 21, 6),
        "8_heads_whose_exponential_overflows": latent(8, 16, 8, sharpness=40),
    },
    mixed_steps,
    length=131,
    texts=3,
    noise_width=17 * 576,
    shuffle_pages=True,
)
# Past 1,024 keys, every split of a lone token has several pages.
LONG = Suite({"long": latent(9, 8, 8)}, lambda limit: [{0: min(limit, 100)}] * (1100 // min(limit, 100)), 1100, 160)


@pytest.mark.cpu
@pytest.mark.parametrize("suite", [LINEARS, ATTENTION, LONG], ids=["linears", "attention", "long_context"])
@pytest.mark.parametrize("arch", CPU_ARCHITECTURES)
def test_kernels(tmp_path, arch, suite):
    require_cpu_architecture(arch)
    outcome = suite.run(replace(CPU_FAST, flags=(*CPU_FAST.flags, "--arch", arch), roundoff=CPU.roundoff), tmp_path)
    for case in suite.cases:
        outcome.check(case)
