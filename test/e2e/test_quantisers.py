"""The settings that each quantiser writes, which may differ from layer to layer."""

import json
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import BF16, Format, Tensor, awq, float_tensor, fp8, word_tensor
from harness.devices import CPU
from harness.models import V2_LITE, V2_RAGGED, packed_settings
from harness.tools import COMPILE, refuse, succeed

O_PROJ = "model.layers.1.self_attn.o_proj"
CHECK = (*CPU.flags, "--stop-after", "frontend")
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "int"}


def stored_as(format_of, settings, base=V2_LITE):
    return replace(base, format_of=format_of).with_config(quantization_config=settings)


def rewrite(model, leaf, change):
    """`change` gives the tensors, by their leaves, that take the place of each one called `leaf`."""
    tensors = model.checkpoint.tensors
    for name in [name for name in tensors if name.endswith(f".{leaf}")]:
        tensors |= {name.removesuffix(leaf) + new: tensor for new, tensor in change(tensors.pop(name)).items()}


def check(model, folder):
    artifact = CPU.compile(model.write(folder / "checkpoint"), folder / "artifact")
    model.check(artifact.logits(model.prompt), CPU.roundoff)


def planned_groups(folder, settings):
    """By layer, from the config alone."""
    (folder / "config.json").write_text(json.dumps(V2_LITE.config | {"quantization_config": settings}))
    succeed(COMPILE, folder, *CPU.flags, "--report", folder / "report.json")
    rows = json.loads((folder / "report.json").read_text())["linears"]
    return {row["name"]: row["group"] for row in rows if "_proj" in row["name"]}


def test_a_gptq_zero_point_of_0_borrows_from_the_next(tmp_path):
    model = stored_as(lambda _: Format("f16", 128, "gptq"), GPTQ | {"group_size": 128, "sym": False})
    zeros = np.tile([0, 5, 0, 0, 15, 1, 8, 0], 16)[:, None]
    model.checkpoint.tensors |= {
        f"{O_PROJ}.qweight": word_tensor(np.full((16, 128), 0x77777777)),
        f"{O_PROJ}.qzeros": word_tensor(np.full((1, 16), 0xF70DEF3F)),
        f"{O_PROJ}.scales": float_tensor(np.full((1, 128), 2.0**-7), "f16"),
    }
    model.checkpoint.weights[f"{O_PROJ}.weight"][:] = (7 - zeros) * 2.0**-7
    check(model, tmp_path)


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("settings", [GPTQ, AUTO_ROUND], ids=["gptq", "auto_round"])
def test_a_symmetric_zero_point_is_8_however_it_is_stored(tmp_path, settings, layout):
    check(stored_as(lambda _: Format("f16", 32, layout, symmetric=True), settings | {"sym": True}), tmp_path)


def test_zero_points_that_vary_are_real_whatever_the_config_says(tmp_path):
    check(stored_as(lambda _: Format("f16", 32, "gptq"), GPTQ | {"sym": True}), tmp_path)


@pytest.mark.parametrize(
    ("packing", "layout"),
    [("auto_round:auto_gptq", "gptq"), ("auto_round", "gptq_v2"), ("auto_round:auto_awq", "awq")],
)
def test_asymmetric_auto_round(tmp_path, packing, layout):
    settings = AUTO_ROUND | {"sym": False, "packing_format": packing, "extra_config": {O_PROJ: {"bits": 16}}}
    model = stored_as(lambda name: BF16 if name == O_PROJ else Format("f16", 32, layout), settings)
    rewrite(model, "g_idx", lambda _: {})
    check(model, tmp_path)


OWN_SETTINGS = pytest.mark.parametrize(
    "with_own",
    [
        lambda layer, own: GPTQ | {"dynamic": {f"+:{layer}": own}},
        lambda layer, own: AUTO_ROUND | {"extra_config": {layer: own}},
    ],
    ids=["gptq", "auto_round"],
)


@OWN_SETTINGS
def test_a_layer_with_settings_of_its_own(tmp_path, with_own):
    """Its last group is partial, which its tensors cannot show."""
    settings = with_own(O_PROJ, {"group_size": 48})
    own, common = Format("f16", 48, "gptq"), Format("f16", 32, "gptq")
    check(stored_as(lambda name: own if name == O_PROJ else common, settings), tmp_path)


@OWN_SETTINGS
def test_8_bits_are_refused_only_in_a_layer_of_the_model(tmp_path, with_own):
    model = stored_as(lambda _: Format("f16", 32, "gptq"), with_own(O_PROJ, {"bits": 8}))
    for path in (model.write(tmp_path), tmp_path / "config.json"):
        assert f'{O_PROJ}.bits" is 8' in refuse(COMPILE, path, *CHECK)
    model.with_config(quantization_config=with_own("mtp.0.o_proj", {"bits": 8})).write(tmp_path)
    succeed(COMPILE, tmp_path, *CHECK)


@pytest.mark.parametrize(
    ("settings", "form", "shape_of"),
    [
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, fp8(1000, 1000), lambda *_: ()),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, fp8(1000, 1), lambda rows, _: (rows,)),
        ({"quant_algo": "fp8_pb_wo"}, fp8(128), lambda rows, columns: (rows, 1, columns, 1)),
        ({"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}, fp8(1000, 1), lambda *shape: shape),
    ],
    ids=["modelopt", "modelopt_rows", "modelopt_blocks", "fbgemm"],
)
def test_fp8_under_other_names(tmp_path, settings, form, shape_of):
    model, unused = stored_as(lambda _: form, settings), float_tensor(np.array(0.02), "f32")
    rewrite(
        model,
        "weight_scale_inv",
        lambda scales: {"weight_scale": replace(scales, shape=shape_of(*scales.shape)), "input_scale": unused},
    )
    check(model, tmp_path)


def scheme(targets, layout, **weights):
    return {"targets": targets, "format": layout, "weights": weights}


def mixed(*groups):
    config_groups = {f"group_{index}": group for index, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": config_groups}


@pytest.mark.parametrize("order", [1, -1])
def test_mixed_schemes(tmp_path, order):
    """Neither the blocks nor the groups are whole, so each layer needs the settings of its own scheme."""
    groups = [
        scheme(["re:.*self_attn"], "float-quantized", type="float", num_bits=8, block_structure=[24, 32]),
        scheme(["re:.*experts"], "pack-quantized", type="int", num_bits=4, group_size=20, symmetric=False),
        scheme(["Linear"], "pack-quantized", type="int", num_bits=4, group_size=50),
    ]

    def format_of(name):
        if "self_attn" in name:
            return fp8(32, 24)
        return Format("f16", 20, "packed_zeros") if "experts" in name else Format("f16", 50, "packed")

    check(stored_as(format_of, mixed(*groups[::order]), V2_RAGGED), tmp_path)


def test_a_scheme_covers_only_its_targets(tmp_path):
    targets = [r"re:.*experts\.\d+\.up_proj$", f"language_model.{O_PROJ}"]
    groups = planned_groups(tmp_path, mixed(scheme(targets, "pack-quantized", num_bits=4, group_size=32)))
    assert {name for name, group in groups.items() if group} == {"model.layers.1.mlp.experts.*.up_proj", O_PROJ}


def test_modelopt_settings_in_their_own_file(tmp_path):
    settings = {"quant_algo": "FP8", "exclude_modules": ["lm_head", "model.layers.0*"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    for name, group in planned_groups(tmp_path, None).items():
        assert (group is None) == name.startswith("model.layers.0"), name
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4_AWQ"}}))
    assert 'hf_quant_config.json: "quantization.quant_algo" is "NVFP4_AWQ"' in refuse(COMPILE, tmp_path, *CHECK)


def test_settings_that_are_left_over_beside_plain_weights(tmp_path):
    stored_as(lambda _: BF16, None).write(tmp_path)
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4_AWQ"}}))
    succeed(COMPILE, tmp_path, *CHECK)


def rotated(location):
    steps = [{"location": "weight_output", "targets": ["Linear"]}, {"location": location, "targets": ["Linear"]}]
    settings = packed_settings() | {"transform_config": {"config_groups": {"R1": {"type": "hadamard", "apply": steps}}}}
    return stored_as(lambda _: Format("f16", 32, "packed"), settings)


def test_a_rotation_that_the_weights_include(tmp_path):
    check(rotated("weight_input"), tmp_path)


@pytest.mark.parametrize("location", ["input", "output", "k_cache"])
def test_a_rotation_of_the_activations(tmp_path, location):
    assert "does not rotate" in refuse(COMPILE, rotated(location).write(tmp_path), *CHECK)


def test_mlx_is_named_by_its_tensors(tmp_path):
    model = stored_as(lambda name: BF16 if name == O_PROJ else awq(64), {"bits": 4, "group_size": 64})
    scales = float_tensor(np.ones((128, 2)), "f16")
    model.checkpoint.tensors |= {
        f"{O_PROJ}.weight": Tensor("U32", (128, 16), bytes(8192)),
        f"{O_PROJ}.scales": scales,
        f"{O_PROJ}.biases": scales,
    }
    assert "MLX" in refuse(COMPILE, model.write(tmp_path), *CHECK)
