"""A model that is sharded gives the logits that it gives whole."""

import json
from dataclasses import replace

import pytest
from harness.checkpoint import awq
from harness.devices import CPU, CPU_FAST, EMULATED_HOPPER
from harness.models import V2_LARGE_VALUES, V2_LITE, V2_RAGGED, V3_MIXED, awq_settings
from harness.numbers import assert_close
from harness.ranks import Sharded, mpirun
from harness.reference import rms
from harness.tools import COMPILE, OPT, RUN, V2_LITE_CONFIG, contents_of, refuse, succeed
from test_families import LLAMA, MINICPM3, QWEN2
from test_formats import ACT_ORDER, FP8, OTHERS, UNQUANTISED, gptq_settings, own_order, report_of

PREFILL = ("--prefill", 62)
FORMATS = {model.name: model for model in OTHERS}
EXPERTS = "model.layers.1.mlp.experts.*"


def in_groups_of(group, name, **changes):
    model = replace(V2_LITE, name=name, format_of=lambda _: awq(group))
    return model.with_config(quantization_config=awq_settings(group), **changes)


# 384 + 256 on two ranks. A head is half a group, so on three ranks o_proj cannot be cut between the heads.
FIVE_GROUPS = in_groups_of(128, "five_groups", moe_intermediate_size=640, intermediate_size=320, num_attention_heads=3)
# On two ranks, each has gate and up of 32 groups, and a down of one.
ONE_GROUP_EACH = in_groups_of(
    128, "one_group_each", hidden_size=4096, moe_intermediate_size=256, num_hidden_layers=1, first_k_dense_replace=0
).with_config(n_routed_experts=2, n_shared_experts=None)
WITH_BIASES = replace(LLAMA, name="with_biases").with_config(attention_bias=True, mlp_bias=True)
ODD_HEADS = replace(V2_LITE, name="odd_heads").with_config(num_attention_heads=5, moe_intermediate_size=192)
# Only the experts have an act-order, and the vocabulary's parts are unequal.
BOTH_COLLECTIVES = replace(
    ACT_ORDER, name="both_collectives", format_of=lambda layer: own_order(layer) if "experts" in layer else awq(64)
).with_config(vocab_size=131, quantization_config=gptq_settings(64))


def sharded(compiled, device, model, ranks, *flags):
    return Sharded.of(compiled(device, model, "--tp", str(ranks), *flags), ranks)


def cases(*rows):
    return [pytest.param(*row, id=f"{row[0].name}-{row[1]}") for row in rows]


def assert_as_on_one_rank(compiled, model, tokens, *flags):
    whole = compiled(CPU, model, *flags).logits(tokens)
    parts = sharded(compiled, CPU, model, 2, *flags).logits(tokens)
    assert_close(parts, whole, CPU.roundoff * rms(whole), "the sharded logits")


def test_sums_and_gathers_on_each_device(compiled, device):
    model = BOTH_COLLECTIVES
    model.check(sharded(compiled, device, model, 2).logits(model.prompt, *PREFILL), device.roundoff)


@pytest.mark.parametrize(
    ("model", "ranks"),
    cases(
        (V2_RAGGED, 2),
        (V3_MIXED, 2),
        (ODD_HEADS, 3),
        (FIVE_GROUPS, 2),
        (FIVE_GROUPS, 3),
        (ACT_ORDER, 2),
        (WITH_BIASES, 3),
        (FP8, 2),
        (FORMATS["fp8_rows"], 2),
        (FORMATS["shared_order"], 3),
        (FORMATS["mixed_experts"], 2),
        (MINICPM3, 2),
        (LLAMA, 2),
        (LLAMA, 4),
        (QWEN2, 3),
    ),
)
def test_families_formats_and_shapes(compiled, model, ranks):
    model.check(sharded(compiled, CPU, model, ranks).logits(model.prompt, *PREFILL), CPU.roundoff)


def test_fast_precision_in_a_batch(compiled):
    logits = sharded(compiled, CPU_FAST, V2_LITE, 2).logits(V2_LITE.prompt, *PREFILL, "--batch", 3)
    V2_LITE.check(logits, CPU_FAST.roundoff)


def test_without_absorption(compiled):
    logits = sharded(compiled, CPU, ODD_HEADS, 2, "--no-absorb").logits(ODD_HEADS.prompt, *PREFILL)
    ODD_HEADS.check(logits, CPU.roundoff)


@pytest.mark.emulated
def test_dependent_launch_padding_and_large_values(compiled, tmp_path):
    """The emulated driver refuses a kernel that would overlap a collective."""
    model = V2_LARGE_VALUES
    artifact = sharded(compiled, EMULATED_HOPPER, model, 2, "--marlin-rule", "pad")
    model.check(artifact.logits(model.prompt[:12], "--prefill", 6), EMULATED_HOPPER.roundoff)

    bench = (RUN, artifact.path, "--bench", "--prompt-length", 0, "--generate", 4, "--repeats", 1)
    artifact.run(*bench[2:])
    without_nccl = artifact.with_env(MLAC_NCCL=tmp_path / "libnccl.so.2").env
    assert "several GPUs need NCCL" in refuse(*mpirun(2), *bench, env=without_nccl)
    succeed(*bench, "--one-rank", env=without_nccl)


def test_quantize_rounds_as_on_one_rank(compiled):
    assert_as_on_one_rank(compiled, UNQUANTISED, UNQUANTISED.prompt, "--quantize", "int4")


def test_a_share_of_one_group(compiled):
    assert_as_on_one_rank(compiled, ONE_GROUP_EACH, range(20))


def test_more_rows_of_logits_than_one_turn_gathers(compiled):
    assert_as_on_one_rank(compiled, LLAMA, LLAMA.prompt * 4)


def test_a_dump_compiles_on_to_the_same_artifact(checkpoint, tmp_path):
    dumps, output = tmp_path / "dumps", tmp_path / "artifact"
    CPU.compile(checkpoint, output, "--tp", 2, "--dump-ir", dumps)
    direct = contents_of(output)
    assert {"weights-0.bin", "weights-1.bin"} < set(direct)
    stages = sorted(dumps.glob("*.mlir"))
    for dump in (stages[0], stages[1], stages[-1]):
        succeed(OPT, dump, "-o", tmp_path / "reparsed.mlir")
        succeed(COMPILE, tmp_path / "reparsed.mlir", "--weights", checkpoint, "-o", output)
        assert contents_of(output) == direct, dump.name
    assert "--tp 1 conflicts" in refuse(COMPILE, dumps / "01-shard.mlir", "--tp", 1, "-o", output)
    assert "past shard" in refuse(COMPILE, dumps / "01-shard.mlir", "--target", "cpu", "--gpu-memory", "1GiB")


def full_size_report(tmp_path, *flags, config=V2_LITE_CONFIG):
    report = report_of(config, tmp_path, "--target", "cuda", *flags)
    return report, {row["name"]: row for row in report["linears"]}


def test_unequal_cuts_keep_the_experts_on_marlin(tmp_path):
    report, rows = full_size_report(tmp_path, "--tp", 2)
    down, gate = rows[f"{EXPERTS}.down_proj"], rows[f"{EXPERTS}.gate_proj"]
    assert (down["k"], down["n"], down["shares"]) == (768, 2048, [768, 640])
    assert (gate["k"], gate["n"]) == (2048, 768)
    assert rows["lm_head"]["n"] == 51200
    assert report["ranks"] == 2
    assert "fallback" not in {row["kernel"] for row in rows.values()}


def test_weights_on_four_ranks(tmp_path):
    report, _ = full_size_report(tmp_path, "--tp", 4)
    assert 9224300800 / 4 < report["weight_bytes"] <= 2.9 * 2**30


def test_cuts_fall_between_groups(tmp_path):
    _, rows = full_size_report(tmp_path, "--tp", 2, config=FIVE_GROUPS.write(tmp_path / "checkpoint"))
    assert rows[f"{EXPERTS}.down_proj"]["shares"] == [384, 256]


def test_cuts_fall_between_fp8_blocks(tmp_path):
    wide = FP8.config | {"intermediate_size": 18432, "first_k_dense_replace": 2, "num_attention_heads": 64}
    (tmp_path / "config.json").write_text(json.dumps(wide))
    _, rows = full_size_report(tmp_path, "--tp", 32, config=tmp_path / "config.json")
    assert rows["model.layers.0.mlp.down_proj"]["shares"] == [640] * 16 + [512] * 16


def test_the_ranks_share_one_plan_and_its_kernels(compiled):
    two, four = (compiled(CPU, LLAMA, "--tp", count).path for count in ("2", "4"))
    plans = [json.loads((artifact / "plan-0.json").read_text()) for artifact in (two, four)]
    assert len(plans[0]["kernels"]) == len(plans[1]["kernels"])
    ranks = json.loads((four / "manifest.json").read_text())["ranks"]
    assert ranks == [{"plan": "plan-0.json", "weights": f"weights-{rank}.bin"} for rank in range(4)]


@pytest.mark.parametrize(
    ("ranks", "cause", "counts"),
    [(17, "self_attn.o_proj takes 16 heads", 16), (12, "takes 1408 channels in groups of 128", 11)],
)
def test_too_many_ranks_are_refused_with_the_counts_that_work(tmp_path, ranks, cause, counts):
    config = json.loads(V2_LITE_CONFIG.read_text()) | {"num_hidden_layers": 2}
    config["quantization_config"]["group_size"] = 128 if "groups" in cause else 64
    (tmp_path / "config.json").write_text(json.dumps(config))
    message = refuse(COMPILE, tmp_path / "config.json", *CPU.flags, "--tp", ranks, "-o", tmp_path / "artifact")
    assert cause in message
    assert f"The counts that work: {', '.join(str(count + 1) for count in range(counts))}\n" in message
    assert not (tmp_path / "artifact").exists()
    succeed(COMPILE, tmp_path / "config.json", *CPU.flags, "--tp", counts, "--report", tmp_path / "report.json")


@pytest.mark.parametrize("flag", [("--tp", "0"), ("--tp", "-2"), ("--tp", "two"), ("--gpu-memory", "much")])
def test_wrong_usage(tmp_path, flag):
    assert flag[0] in refuse(COMPILE, V2_LITE_CONFIG, *flag, "-o", tmp_path / "artifact", status=2)


@pytest.mark.parametrize(("size", "fewest"), [("24GiB", 1), ("6GiB", 2), ("3GiB", 4), ("100MiB", None)])
def test_gpu_memory_names_the_fewest_ranks(tmp_path, size, fewest):
    flags = ("--target", "cpu", "--gpu-memory", size, "--report", tmp_path / "report.json")
    printed = succeed(COMPILE, V2_LITE_CONFIG, *flags).stdout
    assert json.loads((tmp_path / "report.json").read_text())["smallest_tp"] == fewest
    assert (f"--tp {fewest}" if fewest else "no number of ranks fits") in printed
