"""Checkpoints in each weight format and spelling, and rounding to 4 bits."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import BF16, Format, Tensor, float_tensor, fp8, word_tensor, write_safetensors
from harness.devices import CPU, Artifact
from harness.models import V2_LITE, V2_RAGGED, packed_settings
from harness.numbers import assert_close, rounded
from harness.reference import Evaluation, rms
from harness.tools import COMPILE, refuse, succeed

PREFILL = ("--prefill", 62)
O_PROJ = "model.layers.1.self_attn.o_proj"


def stored_as(base, name, format_of, settings):
    return replace(base, name=name, format_of=format_of).with_config(quantization_config=settings)


def gptq_settings(group, **others):
    return {"quant_method": "gptq", "bits": 4, "group_size": group, **others}


def own_order(layer):
    """Only one expert has its columns in order."""
    return Format("f16", 64, "gptq", 0 if ".experts.1." in layer else zlib.crc32(layer.encode()))


ACT_ORDER = stored_as(V2_LITE, "act_order", own_order, gptq_settings(64, desc_act=True))
SHARED_ORDER = stored_as(V2_RAGGED, "shared_order", lambda _: Format("f16", 20, "gptq", 1), gptq_settings(20))
FP8 = stored_as(V2_LITE, "fp8", lambda _: fp8(128), {"quant_method": "fp8", "weight_block_size": [128, 128]})
UNQUANTISED = stored_as(V2_LITE, "bf16", lambda _: BF16, None)
ASYMMETRIC = stored_as(
    V2_LITE, "asymmetric", lambda _: Format("f16", 32, "packed_zeros"), packed_settings(symmetric=False)
)
# Gate and up have 32 groups, and down has one.
ONE_GROUP_WIDE = stored_as(
    V2_LITE, "one_group_wide", lambda _: Format("f16", 128, "gptq"), gptq_settings(128)
).with_config(hidden_size=4096, num_hidden_layers=1, first_k_dense_replace=0)
OTHERS = [
    ONE_GROUP_WIDE,
    SHARED_ORDER,
    stored_as(V2_RAGGED, "gptq", lambda _: Format("f16", 20, "gptq"), gptq_settings(20)),
    stored_as(
        V2_LITE, "gptq_v2", lambda _: Format("f16", 32, "gptq_v2"), gptq_settings(32, checkpoint_format="gptq_v2")
    ),
    stored_as(V2_LITE, "packed", lambda _: Format("bf16", 32, "packed"), packed_settings()),
    stored_as(
        V2_RAGGED, "packed_zeros", lambda _: Format("f16", 20, "packed_zeros", 1), packed_settings(group_size=20)
    ),
    stored_as(V2_LITE, "packed_byte_zeros", lambda _: Format("f16", 32, "packed_byte_zeros"), packed_settings()),
    stored_as(V2_RAGGED, "fp8_blocks", lambda _: fp8(32, 24), {"quant_method": "fp8", "weight_block_size": [24, 32]}),
    stored_as(V2_RAGGED, "fp8_rows", lambda _: fp8(1000, 1), {"quant_method": "fp8"}),
    stored_as(V2_RAGGED, "fp8_one_scale", lambda _: fp8(1000, 1000), {"quant_method": "fp8"}),
    stored_as(
        V2_LITE, "mixed_experts", lambda name: BF16 if ".experts.2." in name else own_order(name), gptq_settings(64)
    ),
]


def report_of(model, tmp_path, *flags):
    succeed(COMPILE, model, "--report", tmp_path / "report.json", *flags)
    return json.loads((tmp_path / "report.json").read_text())


@pytest.mark.parametrize("model", [ACT_ORDER, FP8], ids=lambda model: model.name)
def test_formats_with_kernels_of_their_own(compiled, device, model):
    model.check(compiled(device, model).logits(model.prompt, *PREFILL), device.roundoff)


@pytest.mark.parametrize("model", OTHERS, ids=lambda model: model.name)
def test_other_formats(compiled, model):
    model.check(compiled(CPU, model).logits(model.prompt, *PREFILL), CPU.roundoff)


def test_a_setting_that_only_the_quantisers_own_file_has(tmp_path):
    model = stored_as(V2_LITE, "gptq_v2", lambda _: Format("f16", 32, "gptq_v2"), gptq_settings(32))
    (model.write(tmp_path / "checkpoint") / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    model.check(CPU.compile(tmp_path / "checkpoint", tmp_path / "artifact").logits(model.prompt), CPU.roundoff)


def test_fp8_scales_as_exponents(tmp_path):
    logits = []
    for scale in (float_tensor(np.full((1, 1), 2.0**-9), "f32"), Tensor("F8_E8M0", (1, 1), bytes([127 - 9]))):
        tensors = {**FP8.checkpoint.tensors, f"{O_PROJ}.weight_scale_inv": scale}
        write_safetensors(FP8.write(tmp_path / "checkpoint") / "model.safetensors", tensors)
        logits.append(CPU.compile(tmp_path / "checkpoint", tmp_path / "artifact").logits([1, 2, 3]))
    assert np.array_equal(*logits)


def test_linears_with_one_order_are_still_joined(tmp_path):
    ir = succeed(COMPILE, SHARED_ORDER.write(tmp_path), *CPU.flags, "--stop-after", "join-linears").stdout
    assert '["model.layers.1.mlp.experts.*.gate_proj", "model.layers.1.mlp.experts.*.up_proj"]' in ir


def test_a_dump_is_refused_with_a_checkpoint_in_another_order(tmp_path):
    dump = tmp_path / "dump.mlir"
    plain = replace(ACT_ORDER, format_of=lambda _: Format("f16", 64, "gptq")).write(tmp_path / "plain")
    dump.write_text(succeed(COMPILE, plain, *CPU.flags, "--stop-after", "frontend").stdout)
    assert "another order" in refuse(
        COMPILE, dump, "--weights", ACT_ORDER.write(tmp_path / "sorted"), "-o", tmp_path / "a"
    )


@pytest.mark.parametrize(
    ("model", "name", "tensor", "cause"),
    [
        (ACT_ORDER, f"{O_PROJ}.g_idx", word_tensor(np.arange(128) % 3), "64 inputs into each group"),
        (ACT_ORDER, f"{O_PROJ}.g_idx", word_tensor(np.arange(128) // 100), "64 inputs into each group"),
        (FP8, f"{O_PROJ}.weight", Tensor("F8_E4M3", (128, 128), b"\xff" * 128**2), "NaN"),
        (FP8, f"{O_PROJ}.weight", Tensor("F8_E5M2", (128, 128), bytes(128**2)), "F8_E5M2"),
        (FP8, f"{O_PROJ}.weight_scale_inv", float_tensor(np.ones((3, 1)), "f32"), "[1, 1]"),
        (FP8, f"{O_PROJ}.weight", float_tensor(np.ones((128, 128)), "bf16"), "scales applied"),
        (ACT_ORDER, f"{O_PROJ}.g_idx", None, "is missing"),
        (ASYMMETRIC, f"{O_PROJ}.weight_zero_point", None, "is missing"),
    ],
    ids=[
        "group_out_of_range",
        "uneven_groups",
        "nan",
        "e5m2",
        "scales_of_other_blocks",
        "cast",
        "no_order",
        "no_zeros",
    ],
)
def test_broken_tensors(tmp_path, model, name, tensor, cause):
    folder = model.write(tmp_path / "checkpoint")
    write_safetensors(
        folder / "model.safetensors",
        {key: each for key, each in {**model.checkpoint.tensors, name: tensor}.items() if each},
    )
    message = refuse(COMPILE, folder, *CPU.flags, "-o", tmp_path / "artifact")
    assert name in message
    assert cause in message
    assert not (tmp_path / "artifact").exists()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_fp8_weights_stay_8_bits_wide(tmp_path, target):
    narrow, wide = (
        report_of(each.write(tmp_path / each.name), tmp_path, "--target", target) for each in (FP8, UNQUANTISED)
    )
    rows = [row for row in narrow["linears"] if row["group"] and row["kernel"] != "absorbed"]
    count = sum(row["k"] * row["n"] * (FP8.config["n_routed_experts"] if "*" in row["name"] else 1) for row in rows)
    assert 0.95 * count < wide["weight_bytes"] - narrow["weight_bytes"] <= count


@pytest.mark.parametrize("model", [ACT_ORDER, FP8], ids=lambda model: model.name)
def test_random_weights_in_the_format(tmp_path, model):
    config = model.write(tmp_path / "checkpoint") / "config.json"
    logits = CPU.compile(config, tmp_path / "artifact", "--random-weights", 1).logits(range(16))
    assert 0.3 < logits.std() < 3


def test_patterns_pick_the_unquantised_layers_of_a_config(tmp_path):
    settings = {**packed_settings(), "ignore": ["re:.*self_attn", "model.layers.0.mlp.up_proj", "re:mlp"]}
    (tmp_path / "config.json").write_text(json.dumps({**V2_LITE.config, "quantization_config": settings}))
    dense = {
        row["name"] for row in report_of(tmp_path / "config.json", tmp_path, *CPU.flags)["linears"] if not row["group"]
    }
    assert {name for name in dense if ".self_attn." not in name} == {
        "model.layers.0.mlp.up_proj",
        "model.layers.1.mlp.gate",
        "lm_head",
    }
    assert O_PROJ in dense


def stacked_experts(tensors, leaf="weight", ending=""):
    prefix, experts = "model.layers.1.mlp.experts", V2_LITE.config["n_routed_experts"]
    for stack, parts in (("gate_up_proj", ("gate_proj", "up_proj")), ("down_proj", ("down_proj",))):
        pieces = [tensors.pop(f"{prefix}.{expert}.{part}.{leaf}") for expert in range(experts) for part in parts]
        rows, columns = pieces[0].shape
        tensors[f"{prefix}.{stack}{ending}"] = Tensor(
            pieces[0].dtype, (experts, len(parts) * rows, columns), b"".join(each.data for each in pieces)
        )
    return tensors


def under_a_wrapper(tensors):
    return {f"language_model.{name}": tensor for name, tensor in tensors.items()}


def under_a_newer_wrapper(tensors):
    return {
        name.replace("model.", "model.language_model."): tensor for name, tensor in stacked_experts(tensors).items()
    }


@pytest.mark.parametrize("respell", [stacked_experts, under_a_wrapper, under_a_newer_wrapper])
def test_other_spellings_of_the_tensors(tmp_path, respell):
    folder = UNQUANTISED.write(tmp_path / "checkpoint")
    write_safetensors(folder / "model.safetensors", respell(dict(UNQUANTISED.checkpoint.tensors)))
    UNQUANTISED.check(CPU.compile(folder, tmp_path / "artifact").logits(UNQUANTISED.prompt), CPU.roundoff)


def test_stacked_fp8_experts(tmp_path):
    folder, tensors = FP8.write(tmp_path / "checkpoint"), stacked_experts(dict(FP8.checkpoint.tensors))
    write_safetensors(folder / "model.safetensors", stacked_experts(tensors, "weight_scale_inv", "_scale_inv"))
    FP8.check(CPU.compile(folder, tmp_path / "artifact").logits(FP8.prompt), CPU.roundoff)


def test_a_tied_matrix_under_the_heads_name(tmp_path):
    folder, tensors = V2_RAGGED.write(tmp_path / "checkpoint"), dict(V2_RAGGED.checkpoint.tensors)
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    write_safetensors(folder / "model.safetensors", tensors)
    V2_RAGGED.check(CPU.compile(folder, tmp_path / "artifact").logits(V2_RAGGED.prompt), CPU.roundoff)


def rounded_to_int4(matrix, group):
    """In float32, as the compiler does it, so that ties fall the same way."""
    groups = matrix.astype(np.float32).reshape(-1, group)
    least, most = np.minimum(groups.min(axis=1, keepdims=True), 0), np.maximum(groups.max(axis=1, keepdims=True), 0)
    step = rounded((most - least) / np.float32(15), "bf16").astype(np.float32)
    zero = np.clip(np.floor(-least * (1 / step) + np.float32(0.5)), 0, 15)
    codes = np.clip(np.floor(groups * (1 / step) + zero + np.float32(0.5)), 0, 15)
    return ((codes - zero) * step).reshape(matrix.shape).astype(np.float64)


@pytest.mark.parametrize(
    ("model", "groups"),
    [(UNQUANTISED, {64}), (FP8, {64}), (stored_as(V2_RAGGED, "ragged", lambda _: BF16, None), {18, 22, 24, 32})],
    ids=["bf16", "fp8", "ragged"],
)
def test_quantize(tmp_path, model, groups):
    flags = (*CPU.flags, "--quantize", "int4", "-o", tmp_path / "artifact")
    report = report_of(model.write(tmp_path / "checkpoint"), tmp_path, *flags)
    rows = [row for row in report["linears"] if "rounding_error" in row]
    assert {row["group"] for row in rows} == groups
    kept = {row["name"].rpartition(".")[2] for row in report["linears"] if row not in rows}
    assert kept == {"kv_b_proj", "gate", "lm_head"}

    weights = dict(model.checkpoint.weights)
    for row in rows:
        names = sorted(
            {f"{row['name'].replace('*', str(index))}.weight" for index in range(model.config["n_routed_experts"])}
        )
        before = np.stack([weights[name] for name in names])
        after = rounded_to_int4(before, row["group"])
        assert row["rounding_error"] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), abs=2e-5)
        weights.update(zip(names, after, strict=True))
    assert (
        min(row["rounding_error"] for row in rows)
        < report["rounding_error"]
        < max(row["rounding_error"] for row in rows)
    )

    exact, disturbed = (Evaluation(model.config, weights, model.prompt, each).logits for each in (0, CPU.roundoff))
    assert_close(Artifact(tmp_path / "artifact").logits(model.prompt), exact, rms(disturbed - exact))


def test_quantize_leaves_4_bits_alone(checkpoint, tmp_path):
    result = succeed(COMPILE, checkpoint, *CPU.flags, "--quantize", "int4", "-o", tmp_path / "artifact")
    assert "4 bits already" in result.stderr
    assert "Rounding" not in result.stdout
