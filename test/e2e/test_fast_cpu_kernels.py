"""The kernels of the CPU's `fast` precision, and the processors that they run on.

Where their operands round without loss, the results are held to float32's tolerance.
"""

import itertools
import json
import platform
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from harness.checkpoint import BF16, F16, MXFP4, NVFP4, Checkpoint, awq, fp8
from harness.devices import CPU, CPU_ARCHITECTURES, CPU_FAST, cpu_has, require_cpu_architecture
from harness.models import V2_LITE
from harness.numbers import BFLOAT16_ROUNDOFF, FLOAT32_ROUNDOFF, assert_close
from harness.routing import Router
from harness.suite import ALL_BUT_THE_LAST, Suite, cut_to_fit, steps_of
from harness.tools import RUN, refuse
from test_attention_kernels import expanded, latent, mixed_steps
from test_windows import SLIDING_QWEN2, WINDOWS

# Every mix of register tiles and of AMX's, and more rows than a panel or a block takes.
COUNTS = (1, 1, 2, 3, 4, 5, 6, 11, 12, 16, 17, 33, 65, 97)


def exact_bytes(graph, width, heads=0, fill=None, run=64):
    """Each run is whole numbers up to 127, which one of them reaches, times a power of two of its own."""
    shape = (*graph.rows, width * max(heads, 1) // run, run)
    runs = graph.random.integers(-127, 128, shape) if fill is None else np.full(shape, fill)
    runs[..., 5] = np.where(runs[..., 5] < 0, -127, 127)
    flat = graph.input((runs * 2.0 ** graph.random.integers(-9, -5, (*shape[:-1], 1))).reshape(*graph.rows, -1))
    return graph.reshape(flat, heads, width) if heads else flat


def noise(graph, width):
    return graph.input(graph.random.normal(size=(*graph.rows, width)))


def plain(depth, channels, form, run=64, **steps):
    return lambda graph: graph.linear(exact_bytes(graph, depth, run=run), channels, form, **steps)


def largest_sums(fill):
    """Each channel's codes are all 0 or all 15, and meet the largest bytes: the most that a 16-bit sum must hold."""

    def case(graph):
        x = exact_bytes(graph, 256, fill=fill)
        codes, zeros = np.tile([[0], [15]], (8, 256)), graph.random.integers(1, 15, (16, 4))
        draws = mock.Mock(wraps=graph.random, **{"integers.side_effect": [codes, zeros]})
        with mock.patch.object(graph.checkpoint, "random", draws):
            return graph.linear(x, 16, awq(64))

    return case


def largest_fp4_sums(fill):
    """The same for codes of 6 and -6."""

    def case(graph):
        x = exact_bytes(graph, 64, fill=fill, run=32)
        draws = [np.tile([[7], [15]], (8, 64)), np.zeros((16, 1), int)]
        with mock.patch.object(graph.checkpoint, "random", mock.Mock(**{"integers.side_effect": draws})):
            return graph.linear(x, 16, replace(MXFP4, group=64))

    return case


def largest_fp8_sums(graph):
    """The same for 32 bits. Codes of 448 and of 240, whose mantissa is larger, take turns by channel."""
    x = exact_bytes(graph, 128, fill=127)
    draws = [np.tile([[126], [119]], (8, 128)), np.repeat([[0], [1]], 8, axis=0)]
    random = mock.Mock(**{"integers.side_effect": draws, "uniform.return_value": np.ones((1, 1))})
    with mock.patch.object(graph.checkpoint, "random", random):
        return graph.linear(x, 16, fp8(128))


def gated(graph):
    x = exact_bytes(graph, 64)
    return graph.swiglu(graph.linear(x, 48, awq(64)), graph.linear(x, 48, awq(64)))


def experts(heads, form=None):
    def case(graph):
        route = graph.route(noise(graph, 5), Router("greedy", 2))
        return graph.combine(graph.linear(exact_bytes(graph, 64, heads, run=32), 32, form or awq(32), route), route)

    return case


LINEARS = Suite(
    {
        "one_run": plain(32, 16, awq(32), run=32),
        "group_64_bias": plain(192, 144, awq(64), bias=True),
        "group_128_bf16_scales": plain(256, 32, awq(128, "bf16")),
        "one_group": plain(352, 16, awq(352), run=32),
        "largest_sums": largest_sums(127),
        "largest_sums_of_negatives": largest_sums(-127),
        "for_each_head": lambda graph: graph.linear(exact_bytes(graph, 128, 3), 16, awq(64)),
        "enough_blocks_to_join": plain(1088, 592, awq(64)),
        "mxfp4": plain(96, 48, MXFP4, run=32),
        "nvfp4": plain(96, 48, NVFP4, run=16),
        "largest_fp4_sums": largest_fp4_sums(127),
        "largest_fp4_sums_of_negatives": largest_fp4_sums(-127),
        "bf16_with_a_partial_strip": plain(96, 21, BF16, run=32),
        "precise": lambda graph: graph.linear(noise(graph, 64), 16, BF16, precise=True),
        "zeros": lambda graph: graph.linear(graph.input(np.zeros(64)), 16, awq(64), bias=True),
        "gated": gated,
        "experts_of_one_input": experts(0),
        "experts_with_an_input_each": experts(2),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
)

# These weights are rounded to 16 bits.
ROUNDED_LINEARS = Suite(
    {
        "fp8": plain(256, 32, fp8(128)),
        "fp8_in_short_runs": plain(96, 48, fp8(32), run=32),
        "largest_fp8_sums": largest_fp8_sums,
        "fp8_experts": experts(2, fp8(64)),
        "fp8_of_any_input": lambda graph: graph.linear(noise(graph, 128), 16, fp8(64)),
        "fp8_of_zeros": lambda graph: graph.linear(graph.input(np.zeros(64)), 16, fp8(64), bias=True),
        "f16": plain(128, 40, F16),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
)

ATTENTION = Suite(
    {
        "deepseek_widths": latent(16, 512, 64),
        "20_heads_of_odd_widths": latent(20, 21, 6),
        "128_heads": latent(128, 32, 16),
        "8_heads_whose_exponential_overflows": latent(8, 16, 8, sharpness=40),
    },
    mixed_steps,
    length=131,
    texts=3,
    noise_width=5 * 576,
    shuffle_pages=True,
)
# Past 1,024 keys, every split of a lone token has several pages.
LONG = Suite({"long": latent(9, 8, 8)}, lambda limit: [{0: min(limit, 100)}] * (1100 // min(limit, 100)), 1100, 160)


def chunks_around_tiles(max_tokens):
    """Chunks just too short for tiles, just long enough, and of several tiles, beside each other and decodes."""
    steps = [{0: 11, 1: 12}, {0: 1, 1: 52, 2: 13}, {2: 1, 0: 140, 1: 33}, {0: 12, 1: 1, 2: 2}]
    return cut_to_fit(steps if max_tokens > 1 else [{0: 2}], max_tokens)


GROUPED = Suite(
    {
        "groups_of_3": expanded(9, 3, 64, 64),
        "groups_of_1_with_odd_widths": expanded(2, 2, 21, 7),
        "groups_of_6": expanded(12, 2, 8, 24),
        "a_group_larger_than_a_tile": expanded(520, 2, 4, 2),
        "values_within_the_keys": latent(2, 512, 64),
        "too_wide_for_a_tile": latent(1, 1024, 8),
        "scores_whose_exponential_overflows": latent(3, 16, 8, sharpness=40),
    },
    chunks_around_tiles,
    length=164,
    texts=3,
    noise_width=3 * 1032,
    shuffle_pages=True,
)
SUITES = {"linears": LINEARS, "attention": ATTENTION, "long_context": LONG, "grouped": GROUPED, "windows": WINDOWS}
SUITES |= {"rounded_linears": ROUNDED_LINEARS}


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("arch", "name"),
    [(arch, name) for arch in CPU_ARCHITECTURES for name in SUITES if arch != "amx" or "linears" in name],
)
def test_kernels(tmp_path, monkeypatch, arch, name):
    require_cpu_architecture(arch, monkeypatch)
    suite = SUITES[name]
    roundoff = BFLOAT16_ROUNDOFF if suite is ROUNDED_LINEARS else CPU.roundoff
    outcome = suite.run(replace(CPU_FAST, flags=(*CPU_FAST.flags, "--arch", arch), roundoff=roundoff), tmp_path)
    for case in suite.cases:
        outcome.check(case)


@pytest.mark.cpu
@pytest.mark.parametrize("arch", ["avx2", "amx"])
def test_a_nan_reaches_the_sums_of_its_own_row_alone(tmp_path, monkeypatch, arch):
    def case(form):
        def linear_of_nan(graph):
            """One entry of the third row is 0 times a product that overflows."""
            zero, huge = (graph.input(np.where(np.arange(320) == 131, x, 1).reshape(1, 5, 64)) for x in (0, 1e3))
            for _ in range(4):
                huge = graph.swiglu(huge, huge)
            return graph.linear(graph.swiglu(zero, huge), 16, form)

        return linear_of_nan

    require_cpu_architecture(arch, monkeypatch)
    suite = Suite(
        {"int4": case(awq(64)), "fp8": case(fp8(64)), "bf16": case(BF16)},
        steps_of(5),
        length=5,
        left_out=ALL_BUT_THE_LAST,
    )
    (run,) = suite.run(replace(CPU_FAST, flags=(*CPU_FAST.flags, "--arch", arch)), tmp_path).runs
    np.testing.assert_array_equal(np.isnan(run.logits), np.repeat([[0], [0], [1], [0], [0]], 48, axis=1))


@pytest.mark.cpu
def test_the_thread_count_changes_no_bit(compiled):
    artifact = compiled(CPU_FAST, V2_LITE)
    one, five = (artifact.logits(V2_LITE.prompt, "--prefill", 20, "--threads", count) for count in (1, 5))
    np.testing.assert_array_equal(one, five)


@pytest.mark.cpu
def test_the_size_of_attentions_tiles_changes_no_bit(compiled):
    """More threads have smaller tiles."""
    artifact = compiled(CPU_FAST, SLIDING_QWEN2)
    prompt = np.resize(SLIDING_QWEN2.prompt, 200).tolist()
    one, five = (artifact.logits(prompt, "--threads", count) for count in (1, 5))
    np.testing.assert_array_equal(one, five)


HEAD = """
module attributes {{model.max_context = 64 : i64}} {{
model.weight @table.weight : {matrix}
model.weight @head.weight : {matrix}
model.graph @forward {{
  %table = model.weight.load @table.weight : {matrix}
  %head = model.weight.load @head.weight : {matrix}
  %x = model.embed %table : {matrix} -> {rows}
  %last = model.output_rows %x : {rows} -> {rows}
  %logits = model.linear ["head"] %last, %head : {rows}, {matrix} -> tensor<?x40xf32>
  %choices = model.sample %logits : tensor<?x40xf32>
  model.output %logits, %choices : tensor<?x40xf32>
}}
}}
"""


@pytest.mark.cpu
@pytest.mark.parametrize("width", [256, 160, 200], ids=["whole_groups", "a_short_group", "no_whole_runs"])
def test_the_head_is_rounded_to_bytes_with_a_scale_for_each_128(tmp_path, width):
    checkpoint = Checkpoint()
    table = checkpoint.add("table.weight", checkpoint.random.normal(size=(40, width)), "f32")
    codes = checkpoint.random.integers(-126, 127, (40, width))
    codes[:, ::128] = checkpoint.random.choice([-127, 127], (40, 2))
    steps = 2.0 ** checkpoint.random.integers(-9, -5, (40, 2))[:, np.arange(width) // 128]
    lost = checkpoint.random.uniform(-0.4, 0.4, codes.shape) * (np.abs(codes) < 127)
    checkpoint.add("head.weight", (codes + lost) * steps, "f32")
    source = checkpoint.write(tmp_path) / "head.mlir"
    source.write_text(HEAD.format(matrix=f"tensor<40x{width}xf32>", rows=f"tensor<?x{width}xf32>"))

    artifact = CPU_FAST.compile(source, tmp_path / "artifact", "--weights", tmp_path)
    chunks = [{0: list(range(first, end))} for first, end in itertools.pairwise([0, 34, 37, 39, 40])]
    logits, _ = artifact.run_steps(chunks, shuffle_pages=False)
    head = codes * steps
    assert_close(logits, table @ head.T, FLOAT32_ROUNDOFF * np.sqrt(width * table**2 @ head.T**2))


@pytest.mark.cpu
@pytest.mark.parametrize("feature", ["amx-fp16", "avx10.2"])
def test_an_artifact_for_another_processor_is_refused_with_the_way_out(artifact, feature):
    path = artifact.path / "manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps({**manifest, "cpu_features": [*manifest["cpu_features"], feature]}))
    message = refuse(RUN, artifact.path, "--tokens", artifact.token_file([1, 2]), "--generate", 1)
    assert f"a processor with {feature}" in message
    assert "--arch native" in message


@pytest.mark.cpu
def test_native_has_amx_where_the_processor_does(checkpoint, tmp_path, monkeypatch):
    require_cpu_architecture("amx", monkeypatch)
    artifact = CPU_FAST.compile(checkpoint, tmp_path / "artifact", "--dump-ir", tmp_path / "dump")
    assert "tdpbssd" in (tmp_path / "dump/kernels.s").read_text()
    if not cpu_has("amx_tile"):
        monkeypatch.delenv("LD_PRELOAD")
        message = refuse(RUN, artifact.path, "--tokens", artifact.token_file([1, 2]), "--generate", 1)
        assert "amx-tile, which this one lacks or its Linux withholds" in message


@pytest.mark.cpu
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86_64")
@pytest.mark.parametrize(
    ("arch", "foreign"),
    [
        ("generic", r"%[tzy]mm|^\tv[a-z]"),
        ("avx2", r"%[tz]mm|%k\d|vpdpbusd"),
        ("avx512", "%tmm|vpdpbusd"),
        ("avx512vnni", "%tmm"),
        ("amx", "vcvtne|vdpbf16ps"),
    ],
    ids=CPU_ARCHITECTURES,
)
def test_the_code_keeps_to_the_features_that_the_runner_checks(checkpoint, tmp_path, arch, foreign):
    CPU_FAST.compile(checkpoint, tmp_path / "artifact", "--arch", arch, "--dump-ir", tmp_path / "dump")
    assembly = (tmp_path / "dump/kernels.s").read_text()
    assert "mulps" in assembly
    assert not re.search(foreign, assembly, re.MULTILINE)
