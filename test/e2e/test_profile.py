"""The profile's counts, its table and its trace."""

import itertools
import json

import pytest
from harness.devices import CPU, EMULATED
from harness.models import V2_LITE
from harness.tools import RUN, refuse

CONFIG = V2_LITE.config
DEPTH, TOKENS = 5, 4
SIZES = ("--repeats", 1, "--depth", DEPTH, "--prompt-length", TOKENS, "--generate", 1)


def total(kernels, field, op):
    return sum(kernel[field] * kernel["launches"] for kernel in kernels if op in kernel["op"])


def test_operations_follow_from_the_config(compiled, device):
    result = json.loads(compiled(device, V2_LITE).run("--profile", "--json", *SIZES).stdout)
    widths = 2 * CONFIG["kv_lora_rank"] + CONFIG["qk_rope_head_dim"]
    for_each_pair = 2 * CONFIG["num_hidden_layers"] * CONFIG["num_attention_heads"] * widths
    pairs = sum(range(DEPTH + 1, DEPTH + TOKENS + 1))
    assert total(result["decode_kernels"], "operations", "attention") == for_each_pair * (DEPTH + 1)
    assert total(result["prompt_kernels"], "operations", "attention") == for_each_pair * pairs

    # A token multiplies each weight once, but for the embeddings and the experts that it leaves out.
    weights = V2_LITE.checkpoint.weights
    used = {name: matrix.size for name, matrix in weights.items() if matrix.ndim == 2 and "embed" not in name}
    routed = sum(size for name, size in used.items() if ".experts." in name)
    unused = routed * (1 - CONFIG["num_experts_per_tok"] / CONFIG["n_routed_experts"])
    assert total(result["decode_kernels"], "operations", "linear") == pytest.approx(2 * (sum(used.values()) - unused))
    assert result["weight_bytes_per_token"] < total(result["decode_kernels"], "bytes", "")


def test_the_table_ties_kernels_to_ops_and_limits(compiled):
    table = compiled(EMULATED, V2_LITE).run("--profile", *SIZES).stdout
    assert ": model.attention (model.layers.0.self_attn)" in table
    assert "the card's peaks: 64 GB/s and 10 Top/s" in table  # the emulator has 256 bits and 5 SMs, at 1 GHz


def test_the_trace_has_each_launch_and_no_overlap_on_a_track(compiled, device, tmp_path):
    result = json.loads(compiled(device, V2_LITE).run("--trace", tmp_path / "trace.json", "--json", *SIZES).stdout)
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    launches = sum(kernel["launches"] for kernel in result["prompt_kernels"] + result["decode_kernels"])
    assert sum(event["tid"] > 1 for event in slices) == launches
    slices.sort(key=lambda event: (event["pid"], event["tid"], event["ts"]))
    for before, after in itertools.pairwise(slices):
        if (before["pid"], before["tid"]) == (after["pid"], after["tid"]):
            assert before["ts"] + before["dur"] <= after["ts"] + 1e-6


def test_a_trace_that_cannot_be_written_is_refused(compiled, tmp_path):
    assert "absent" in refuse(RUN, compiled(CPU, V2_LITE).path, "--trace", tmp_path / "absent/trace.json")


def test_the_table_is_sorted_by_time_and_fits_120_columns(compiled, device):
    table = compiled(device, V2_LITE).run("--profile", *SIZES).stdout
    assert max(len(line) for line in table.splitlines()) <= 120
    for step in table.split("Decode step"):
        shares = [float(line.split()[2].rstrip("%")) for line in step.splitlines() if "  @" in line]
        assert shares == sorted(shares, reverse=True)
        assert sum(shares) == pytest.approx(100, abs=0.05 * len(shares))
