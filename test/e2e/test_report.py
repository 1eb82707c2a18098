"""The compile report, for DeepSeek-Coder-V2-Lite AWQ at its full size."""

import json

import pytest
from harness.devices import require_nvrtc
from harness.tools import COMPILE, V2_LITE_CONFIG, refuse, succeed

DENSE_DOWN_PROJ = "model.layers.0.mlp.down_proj"


@pytest.fixture
def report_of(tmp_path):
    def compile_for_report(*flags):
        result = succeed(COMPILE, V2_LITE_CONFIG, "--target", "cuda", "--report", tmp_path / "report.json", *flags)
        return json.loads((tmp_path / "report.json").read_text()), result

    return compile_for_report


def layers_with(kernel, report):
    return [row["name"] for row in report["linears"] if row["kernel"] == kernel]


def test_figures(report_of):
    report, result = report_of("--cache-memory", "59.75GiB")
    assert 8 * 2**30 < report["weight_bytes"] < 9 * 2**30
    assert report["cache_bytes_per_token"] == 31104
    assert report["cache_tokens"] == int(59.75 * 2**30) // 31104
    assert report["concurrency"] == 12.59
    assert "31,104" in result.stdout
    assert "12.59" in result.stdout


def test_an_fp8_cache_has_a_byte_for_each_entry_and_16_for_the_scales(report_of):
    report, _ = report_of("--cache-memory", "59.75GiB", "--cache-type", "fp8")
    assert (report["cache_bytes_per_token"], report["concurrency"]) == (27 * (576 + 16), 24.5)


def test_the_summary_names_the_model_and_equal_layers_share_a_row(report_of):
    report, result = report_of("--force-fallback", "*.[13579].*.o_proj", "--force-fallback", "*.q_proj")
    unused = 26 * (64 - 6) * 3 * 2048 * 1408
    assert (report["parameters"], report["max_context"]) == (15_706_484_224, 163840)
    assert report["active_parameters"] == report["parameters"] - unused
    for row in (
        "Model     deepseek-v2-lite-awq: 15.7 billion parameters, 2.66 billion active for a token",
        "Context   up to 163,840 tokens",
        "Layers    0: 81.0 million parameters; 4 marlin, 2 fallback, 1 absorbed",
        "          1, 3, ..., 9: 585 million parameters each; 7 marlin, 2 fallback, 1 dense, 1 absorbed",
        "          2, 4, ..., 10, 11-26: 585 million parameters each; 8 marlin, 1 fallback, 1 dense, 1 absorbed",
        "Fallback  model.layers.{0-26}.self_attn.q_proj: forced by --force-fallback",
    ):
        assert row in result.stdout.splitlines()


def test_gpu_memory_plans_for_cuda():
    assert "Target    cuda" in succeed(COMPILE, V2_LITE_CONFIG, "--gpu-memory", "24GiB").stdout


def test_gpu_memory_gives_the_room_on_the_ranks_that_are_compiled(report_of):
    (one, _), (eight, result) = (report_of("--gpu-memory", "24GiB", *flags) for flags in ((), ("--tp", 8)))
    assert one["smallest_tp"] == eight["smallest_tp"] == 1
    for report in (one, eight):
        unused = 24 * 2**30 - report["weight_bytes"] - report["gpu_cache_tokens"] * report["cache_bytes_per_token"]
        assert 0 < unused < 2**29, "only a step's working memory is neither weights nor cache"
    assert f"--tp 8 fits, with room for a cache of {eight['gpu_cache_tokens']:,} tokens" in result.stdout


def test_gpu_memory_that_the_compiled_ranks_do_not_fit(report_of):
    report, result = report_of("--gpu-memory", "3GiB", "--tp", 2)
    assert (report["smallest_tp"], report["gpu_cache_tokens"]) == (4, 0)
    assert "--tp 2 does not fit" in result.stdout


def test_gpu_memory_with_one_rank_gives_the_room_on_one_gpu(report_of):
    report, result = report_of("--gpu-memory", "3GiB", "--tp", 1)
    assert (report["smallest_tp"], report["gpu_cache_tokens"]) == (4, 0)
    assert "--tp 1 does not fit" in result.stdout


def test_gpu_memory_does_not_plan_a_dump_for_the_cpu_unasked(tmp_path):
    dump = tmp_path / "dump.mlir"
    dump.write_text(succeed(COMPILE, V2_LITE_CONFIG, "--target", "cpu", "--stop-after", "frontend").stdout)
    assert "made with --target cpu" in refuse(COMPILE, dump, "--gpu-memory", "24GiB")


@pytest.mark.parametrize("flag", ["--gpu-memory", "--cache-memory"])
@pytest.mark.parametrize("size", ["24", "59.75", "24564"])
def test_a_size_needs_its_unit(flag, size):
    assert "unit" in refuse(COMPILE, V2_LITE_CONFIG, flag, size, status=2)


def test_a_count_of_bytes_needs_no_unit(report_of):
    assert report_of("--cache-memory", 31104 * 1000)[0]["cache_tokens"] == 1000


def test_scratch_does_not_grow_with_the_context(report_of):
    """Expanded at once, the 163,840 cached tokens alone would take 1.6 GiB."""
    report, _ = report_of()
    assert report["scratch_bytes"] < 2**30


def test_one_layer_falls_back_and_the_warning_says_why(report_of):
    report, result = report_of()
    reason = "K = 10944 is not divisible by 128"
    assert [row for row in report["linears"] if row["kernel"] == "fallback"] == [
        {"name": DENSE_DOWN_PROJ, "k": 10944, "n": 2048, "group": 64, "kernel": "fallback", "reason": reason}
    ]
    (warning,) = result.stderr.splitlines()
    assert all(part in warning for part in ("warning", DENSE_DOWN_PROJ, "Marlin", reason))


def test_each_linear_has_one_row(report_of):
    parts = ("gate_proj", "up_proj", "down_proj")
    attention = [f"self_attn.{name}" for name in ("q_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj")]
    mixture = ["mlp.gate", *(f"mlp.{mlp}.{part}" for mlp in ("experts.*", "shared_experts") for part in parts)]
    expected = ["lm_head", *(f"model.layers.0.mlp.{part}" for part in parts)]
    expected += [f"model.layers.{i}.{name}" for i in range(27) for name in attention + (mixture if i > 0 else [])]
    report, _ = report_of()
    assert sorted(row["name"] for row in report["linears"]) == sorted(expected)
    assert set(layers_with("absorbed", report)) == {name for name in expected if name.endswith("kv_b_proj")}


def test_padding_leaves_no_fallback(report_of):
    report, result = report_of("--marlin-rule", "pad")
    assert layers_with("fallback", report) == []
    assert DENSE_DOWN_PROJ in layers_with("marlin", report)
    assert result.stderr == ""


def test_forcing_the_fallback_takes_just_the_matching_layers(report_of):
    report, _ = report_of("--force-fallback", "model.layers.[12].*.o_proj")
    forced = {f"model.layers.{index}.self_attn.o_proj" for index in (1, 2)}
    assert set(layers_with("fallback", report)) == {DENSE_DOWN_PROJ, *forced}


def test_without_absorption_each_head_is_cached(report_of):
    report, _ = report_of("--no-absorb")
    assert report["cache_bytes_per_token"] == 276480
    assert layers_with("absorbed", report) == []


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_kernels_fit_registers_and_shared_memory(report_of, tmp_path, arch):
    require_nvrtc(arch)
    report, result = report_of("--arch", arch, "-o", tmp_path / "artifact")
    kernels = report["cuda_kernels"]
    assert "will be slow" not in result.stderr
    assert min(kernel["registers"] for kernel in kernels) > 0, "the assembler's log was not understood"
    limit = 1024 * (227 if arch == "sm_90" else 99)  # only kernels for Hopper alone may count on its larger blocks
    assert [kernel for kernel in kernels if kernel["spill_bytes"] > 0 or kernel["shared_bytes"] > limit] == []
