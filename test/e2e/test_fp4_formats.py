"""MXFP4 and NVFP4 as ModelOpt, compressed-tensors and DeepSeek write them, and the rest of DeepSeek-V4's tensors."""

import json
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import BF16, MXFP4, NVFP4, Checkpoint, Tensor, byte_tensor, float_tensor, fp8
from harness.devices import CPU, CPU_FAST
from harness.models import V2_LITE, V2_RAGGED
from harness.ranks import Sharded
from harness.tools import COMPILE, refuse, succeed
from test_formats import O_PROJ, UNQUANTISED, report_of
from test_quantisers import CHECK, check, mixed, planned_groups, rewrite, scheme, stored_as

PACKED_MXFP4, PACKED_NVFP4 = replace(MXFP4, layout="mxfp4_packed"), replace(NVFP4, layout="nvfp4_packed")
V4_SETTINGS = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
EXPERTS = "model.layers.1.mlp.experts"


def modelopt(algorithm, **others):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **others}


def fp4_scheme(layout, group, targets=("Linear",), **others):
    return scheme(list(targets), layout, type="float", num_bits=4, group_size=group, **others)


def modelopt_nvfp4():
    return stored_as(lambda _: NVFP4, modelopt("NVFP4", group_size=16))


def packed_nvfp4():
    return stored_as(lambda _: PACKED_NVFP4, mixed(fp4_scheme("nvfp4-pack-quantized", 16)))


def modelopt_mxfp4():
    return stored_as(lambda _: MXFP4, modelopt("W4A8_MXFP4_FP8"))


def with_unused(model, *leaves):
    unused = dict.fromkeys(leaves, float_tensor(np.array(0.02), "f32"))
    rewrite(model, "weight_scale", lambda scales: {"weight_scale": scales, **unused})
    return model


def test_modelopt_nvfp4_with_scales_for_activations_and_the_cache(tmp_path):
    check(with_unused(modelopt_nvfp4(), "input_scale", "k_scale"), tmp_path)


def test_compressed_tensors_in_both_codings_with_partial_groups(tmp_path):
    """The shared expert has the routed ones' group size, and must still not join them."""
    settings = mixed(fp4_scheme("mxfp4-pack-quantized", 32, ["re:.*shared"]), fp4_scheme("nvfp4-pack-quantized", 16))
    forms = {True: PACKED_MXFP4, False: PACKED_NVFP4}
    model = stored_as(lambda name: forms["shared" in name], settings, V2_RAGGED).with_config(moe_intermediate_size=16)
    check(with_unused(model, "input_global_scale"), tmp_path)


def test_the_formats_of_v4(tmp_path):
    routed = replace(MXFP4, layout="mxfp4_v4")
    model = stored_as(lambda name: routed if ".experts." in name else fp8(128), V4_SETTINGS)
    tensors = model.checkpoint.tensors
    for name in [name for name in tensors if name.endswith(".weight_scale_inv")]:
        layer, stored = name.rpartition(".")[0], tensors.pop(name)
        scales = np.frombuffer(stored.data, "<f4").reshape(stored.shape).astype(float)
        exponents = np.round(np.log2(scales))
        tensors[f"{layer}.scale"] = byte_tensor("F8_E8M0", exponents + 127)
        weight = model.checkpoint.weights[f"{layer}.weight"]
        weight *= np.kron(2.0**exponents / scales, np.ones((128, 128)))[: len(weight), : weight.shape[1]]
    check(model, tmp_path)


def test_sharded_and_fast(tmp_path):
    model = modelopt_nvfp4()
    artifact = CPU_FAST.compile(model.write(tmp_path / "checkpoint"), tmp_path / "artifact", "--tp", 2)
    model.check(Sharded.of(artifact, 2).logits(model.prompt, "--prefill", 62), CPU_FAST.roundoff)


@pytest.mark.parametrize(
    ("settings", "attention", "experts"),
    [
        (modelopt("NVFP4", exclude_modules=["model.layers.1.self_attn"]), None, 16),
        (modelopt("W4A8_NVFP4_FP8", group_size=32), 32, 32),
        (modelopt("mxfp4", ignore=["*.self_attn*"]), None, 32),
        (
            modelopt(
                "MIXED_PRECISION", quantized_layers={O_PROJ: {"quant_algo": "FP8"}, EXPERTS: {"quant_algo": "NVFP4"}}
            ),
            128,
            16,
        ),
        (mixed(fp4_scheme("mxfp4-pack-quantized", 32, ["re:.*experts"])), None, 32),
    ],
    ids=["nvfp4", "groups_of_32", "mxfp4", "mixed", "compressed_tensors"],
)
def test_from_a_config_alone(tmp_path, settings, attention, experts):
    groups = planned_groups(tmp_path, settings)
    assert (groups[O_PROJ], groups[f"{EXPERTS}.*.up_proj"]) == (attention, experts)


def test_a_group_size_that_only_modelopts_own_file_has(tmp_path):
    settings = {"quant_algo": "W4A8_NVFP4_FP8", "group_size": 32}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    assert planned_groups(tmp_path, modelopt("W4A8_NVFP4_FP8"))[O_PROJ] == 32


def test_expert_dtype_covers_only_the_routed_experts(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(V2_LITE.config | {"quantization_config": V4_SETTINGS, "expert_dtype": "fp4"}))
    weights = [line for line in succeed(COMPILE, config, *CHECK).stdout.splitlines() if "model.weight @" in line]
    for line in weights:
        assert ("<mxfp4, group = 32>" in line) == (".experts." in line), line
    assert sum("shared_experts" in line and "<fp8, group = 128>" in line for line in weights) == 3
    config.write_text(config.read_text().replace('"fp4"', '"fp6"'))
    assert '"expert_dtype" is "fp6"' in refuse(COMPILE, config, *CHECK)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (modelopt("NVFP4", group_size=24), "multiple of 16"),
        (modelopt("MIXED_PRECISION"), "quantized_layers"),
        (modelopt("MIXED_PRECISION", quantized_layers={O_PROJ: {"quant_algo": "NVFP4_AWQ"}}), "NVFP4_AWQ"),
        (mixed(fp4_scheme("nvfp4-pack-quantized", 16, symmetric=False)), "zero points"),
    ],
    ids=["group", "no_layers", "smoothed", "asymmetric"],
)
def test_refused_settings(tmp_path, settings, cause):
    folder = stored_as(lambda _: NVFP4, settings).write(tmp_path)
    for path in (folder, folder / "config.json"):
        assert cause in refuse(COMPILE, path, *CHECK)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_weights_stay_4_bits_wide(tmp_path, target):
    def report(model):
        return report_of(model.write(tmp_path) / "config.json", tmp_path, "--target", target, "--no-absorb")

    wide = report(UNQUANTISED)
    for model, row_bytes in ((modelopt_mxfp4(), 0), (modelopt_nvfp4(), 4)):
        narrow, saved = report(model), 0
        for row in (row for row in narrow["linears"] if row["group"]):
            copies = V2_LITE.config["n_routed_experts"] if "*" in row["name"] else 1
            saved += copies * row["n"] * (row["k"] * (1.5 - 1 / row["group"]) - row_bytes)
            assert (row["kernel"] == "fallback") == (target == "cuda" and row["k"] % 128 != 0), row
        assert wide["weight_bytes"] - narrow["weight_bytes"] == pytest.approx(saved, rel=0.002)


@pytest.mark.parametrize("model", [modelopt_mxfp4, modelopt_nvfp4])
def test_random_weights(tmp_path, model):
    config = model().write(tmp_path / "checkpoint") / "config.json"
    assert 0.3 < CPU.compile(config, tmp_path / "artifact", "--random-weights", 1).logits(range(16)).std() < 3


def filled(dtype, shape, byte):
    return byte_tensor(dtype, np.full(shape, byte))


BROKEN = {
    "no_scales": (modelopt_mxfp4, "weight_scale", None, "is missing"),
    "no_factor": (modelopt_nvfp4, "weight_scale_2", None, "is missing"),
    "no_divisor": (packed_nvfp4, "weight_global_scale", None, "is missing"),
    "two_factors": (modelopt_nvfp4, "weight_scale_2", float_tensor(np.ones(2), "f32"), "has the shape [2]"),
    "wide_scales": (modelopt_nvfp4, "weight_scale", float_tensor(np.ones((128, 8)), "bf16"), "holds BF16"),
    "other_groups": (modelopt_nvfp4, "weight_scale", filled("F8_E4M3", (128, 16), 56), "multiples of 16"),
    "codes_not_in_pairs": (modelopt_mxfp4, "weight", filled("U8", (128, 128), 3), "implies [128, 64]"),
    "zeroed_codes": (modelopt_nvfp4, "weight", filled("U8", (128, 64), 0), "all zeros"),
    "zeroed_exponents": (modelopt_mxfp4, "weight_scale", filled("U8", (128, 4), 0), "all zeros"),
    "zeroed_end": (
        packed_nvfp4,
        "weight_scale",
        filled("F8_E4M3", (128, 8), 56 * (np.arange(128) < 100)[:, None]),
        "run of zeros",
    ),
    "zeroed_factor": (modelopt_nvfp4, "weight_scale_2", float_tensor(np.array(0.0), "f32"), "is 0"),
    "infinite_divisor": (packed_nvfp4, "weight_global_scale", float_tensor(np.array([np.inf]), "f32"), "infinity"),
    "nan_exponent": (modelopt_mxfp4, "weight_scale", filled("U8", (128, 4), 255), "NaN"),
    "nan_scale": (modelopt_nvfp4, "weight_scale", filled("F8_E4M3", (128, 8), 127), "NaN"),
    "smoothed": (modelopt_nvfp4, "pre_quant_scale", float_tensor(np.ones(128), "bf16"), "does not use"),
}


@pytest.mark.parametrize(("make", "leaf", "tensor", "cause"), BROKEN.values(), ids=BROKEN)
def test_broken_tensors(tmp_path, make, leaf, tensor, cause):
    model = make()
    model.checkpoint.tensors.pop(f"{O_PROJ}.{leaf}", None)
    if tensor:
        model.checkpoint.tensors[f"{O_PROJ}.{leaf}"] = tensor
    message = refuse(COMPILE, model.write(tmp_path / "checkpoint"), *CPU.flags, "-o", tmp_path / "artifact")
    assert (O_PROJ if cause == "NaN" else f"{O_PROJ}.{leaf}") in message
    assert cause in message


def test_a_matrix_of_zeros_as_modelopt_writes_it_in_mxfp4(tmp_path):
    model = modelopt_mxfp4()
    model.checkpoint.tensors |= {
        f"{O_PROJ}.weight": filled("U8", (128, 64), 0x88),
        f"{O_PROJ}.weight_scale": filled("U8", (128, 4), 0),
    }
    model.checkpoint.weights[f"{O_PROJ}.weight"][:] = 0
    check(model, tmp_path)


# The logits are the rows of the table.
TABLE = """
module attributes {{model.max_context = 8 : i64}} {{
model.weight @{name} : tensor<4x4xf32>
model.weight @gate.weight : tensor<300x8xbf16>
model.graph @forward {{
  %table = model.weight.load @{name} : tensor<4x4xf32>
  %x = model.embed %table : tensor<4x4xf32> -> tensor<?x4xf32>
  %logits = model.output_rows %x : tensor<?x4xf32> -> tensor<?x4xf32>
  %choices = model.sample %logits : tensor<?x4xf32>
  model.output %logits, %choices : tensor<?x4xf32>
}}
}}
"""
IDS = np.r_[0:8, 292:300].reshape(4, 4)


def write_table(folder, ids, name="gate.tid2eid"):
    checkpoint = Checkpoint()
    checkpoint.add_matrix("gate", 300, 8, BF16)
    checkpoint.tensors[name] = Tensor("I64", ids.shape, ids.astype("<i8").tobytes())
    source = checkpoint.write(folder) / "table.mlir"
    source.write_text(TABLE.format(name=name))
    return source


def test_a_table_of_experts(tmp_path):
    source = write_table(tmp_path, IDS)
    assert np.array_equal(CPU.compile(source, tmp_path / "stored", "--weights", tmp_path).logits(range(4)), IDS)
    for row in CPU.compile(source, tmp_path / "random", "--random-weights", 1).logits(range(4)):
        assert len(set(row) & set(range(300))) == 4


@pytest.mark.parametrize(
    ("name", "ids", "cause"),
    [
        ("gate.tid2eid", IDS + 1, "gives token 3 the expert 300, and the layer has 300"),
        ("gate.tid2eid", IDS - 1, "gives token 0 the expert -1"),
        ("gate.tid2eid", IDS + 2**32, "holds 4294967296"),
        ("gate.tid2eid", IDS * 0, "is all zeros"),
        ("hc_head_fn", IDS, "holds I64"),
    ],
    ids=["too_large", "negative", "inexact", "zeroed", "no_table"],
)
def test_refused_integers(tmp_path, name, ids, cause):
    source = write_table(tmp_path, ids, name)
    assert f"{name} {cause}" in refuse(COMPILE, source, *CPU.flags, "--weights", tmp_path, "-o", tmp_path / "artifact")
