"""A tensor that the model leaves out is refused by name, unless it is known to be harmless."""

import json
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import Tensor, float_tensor, fp8, write_safetensors
from harness.devices import CPU
from harness.models import V2_LITE, V2_RAGGED, V3_MIXED
from harness.tools import COMPILE, refuse, succeed

ATTENTION = "model.layers.1.self_attn"
ONES, ZEROS = float_tensor(np.ones(128), "f16"), float_tensor(np.zeros(128), "f16")
CHECK = (*CPU.flags, "--stop-after", "frontend")
FP8 = replace(V2_LITE, format_of=lambda _: fp8(128)).with_config(quantization_config={"quant_method": "fp8"})


def write(model, folder, tensors=None, prefix="", **changes):
    folder.mkdir(exist_ok=True)
    stored = {prefix + name: tensor for name, tensor in model.checkpoint.tensors.items()}
    write_safetensors(folder / "model.safetensors", stored | (tensors or {}))
    (folder / "config.json").write_text(json.dumps(model.config | changes))
    return folder


@pytest.mark.parametrize(
    ("model", "changes", "tensor"),
    [
        (V2_LITE, {"n_shared_experts": 0}, "layers.1.mlp.shared_experts.down_proj.qweight"),
        (V2_LITE, {"num_hidden_layers": 1}, "layers.1.input_layernorm"),
        (V3_MIXED, {"num_hidden_layers": 1}, "layers.2.input_layernorm"),
        (V3_MIXED, {"num_nextn_predict_layers": 0}, "layers.2.input_layernorm"),
        (V3_MIXED, {"attention_bias": False}, "q_a_proj.bias"),
        (V3_MIXED, {"topk_method": "greedy"}, "e_score_correction_bias"),
    ],
    ids=["shared_experts", "layers", "layers_before_a_draft", "no_draft", "biases", "router_biases"],
)
def test_what_the_config_leaves_out(tmp_path, model, changes, tensor):
    assert tensor in refuse(COMPILE, write(model, tmp_path, **changes), *CHECK)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (V2_LITE, f"{ATTENTION}.q_norm.weight"),
        (V2_LITE, f"{ATTENTION}.o_proj.bias"),
        (V2_LITE, f"{ATTENTION}.o_proj.pre_quant_scale"),
        (V2_LITE, f"{ATTENTION}.o_proj.lora_A.weight"),
        (V2_LITE, f"{ATTENTION}.o_proj.R1_input.weight"),
        (V2_LITE, "model.layers.1.mlp.experts.4.up_proj.scales"),
        (V2_LITE, "lm_head.weight_scale"),
        (V3_MIXED, f"{ATTENTION}.indexer.wk.weight"),
        (FP8, f"{ATTENTION}.o_proj.weight_zero_point"),
        (FP8, f"{ATTENTION}.o_proj.weight_scale_2"),
    ],
    ids=lambda each: each.removeprefix(ATTENTION) if isinstance(each, str) else "",
)
def test_a_further_tensor(tmp_path, model, name):
    assert f"does not use: {name}." in refuse(COMPILE, write(model, tmp_path, {name: ONES}), *CHECK)


@pytest.mark.parametrize("prefix", ["", "language_model."])
@pytest.mark.parametrize("model", [V3_MIXED, FP8.with_config(num_nextn_predict_layers=0)], ids=["mixed", "fp8"])
def test_harmless_tensors_change_nothing(tmp_path, model, prefix):
    inside = [
        *(f"model.layers.2.{part}.weight" for part in ("enorm", "eh_proj", "embed_tokens", "shared_head.head")),
        *(f"{ATTENTION}.rotary_emb.{leaf}" for leaf in ("inv_freq", "cos_cached", "sin_cached")),
        *(f"{ATTENTION}.{leaf}_scale" for leaf in ("q", "k", "v", "kv", "prob", "k_proj.k")),
        *(f"{ATTENTION}.o_proj.{leaf}" for leaf in ("input_scale", "weight_shape", "R1_weight_output.weight")),
    ]
    beside = ["mtp.0.norm.weight", "vision_tower.blocks.0.wo.weight", "mm_projector.proj.0.bias"]
    tensors = dict.fromkeys([*(prefix + name for name in inside), *beside], ONES)
    tensors[f"{prefix}{ATTENTION}.kv_b_proj.bias"] = float_tensor(-np.zeros(192), "f16")
    tensors[f"{prefix}{ATTENTION}.kv_b_proj.weight_zero_point"] = Tensor("F8_E4M3", (), bytes(1))
    artifact = CPU.compile(write(model, tmp_path / "checkpoint", tensors, prefix), tmp_path / "artifact")
    model.check(artifact.logits(model.prompt), CPU.roundoff)


def test_a_bias_with_one_value_is_not_harmless(tmp_path):
    bias = {"lm_head.bias": float_tensor(np.eye(160)[-1], "f32")}
    assert "lm_head.bias" in refuse(COMPILE, write(V2_LITE, tmp_path, bias), *CHECK)


def test_a_draft_does_not_excuse_the_layers_before_it(tmp_path):
    folder = write(V3_MIXED, tmp_path, {"model.layers.2.enorm.weight": ONES}, num_hidden_layers=1)
    assert "model.layers.2" in refuse(COMPILE, folder, *CHECK)


@pytest.mark.parametrize("has_index", [True, False])
def test_a_consolidated_copy_is_not_read(tmp_path, has_index):
    write_safetensors(V3_MIXED.write(tmp_path) / "consolidated.safetensors", {"output.weight": ONES})
    if not has_index:
        (tmp_path / "model.safetensors.index.json").unlink()
    succeed(COMPILE, tmp_path, *CHECK)


def test_ignore_tensors_allows_just_those_that_match(tmp_path):
    folder = write(V2_LITE, tmp_path / "checkpoint", {f"{ATTENTION}.{part}_norm.weight": ONES for part in "qk"})
    message = refuse(COMPILE, folder, *CHECK, "--ignore-tensors", "*.q_norm.*")
    assert f"does not use: {ATTENTION}.k_norm.weight. " in message
    flags = ("--ignore-tensors", "*.q_norm.*", "--ignore-tensors", "model.*")
    V2_LITE.check(CPU.compile(folder, tmp_path / "artifact", *flags).logits(V2_LITE.prompt), CPU.roundoff)


@pytest.mark.parametrize("stage", ["frontend", "shard", "plan-memory"])
def test_a_dump_remembers_what_may_go_unused(tmp_path, stage):
    dump, flags = tmp_path / "dump.mlir", (*CPU.flags, "--tp", 2, "--stop-after", stage)
    folder = write(V3_MIXED, tmp_path / "checkpoint", {"first": ONES})
    dump.write_text(
        succeed(COMPILE, folder / "config.json", *flags, "--weights", folder, "--ignore-tensors", "f*").stdout
    )
    (folder / "config.json").unlink()
    succeed(COMPILE, dump, "--weights", folder, *flags)

    write(V3_MIXED, folder, {"second": ONES})
    assert "does not use: second." in refuse(COMPILE, dump, "--weights", folder, *flags)
    succeed(COMPILE, dump, "--weights", folder, *flags, "--ignore-tensors", "second")


def test_a_dump_of_a_tied_config_takes_a_checkpoint_with_both_matrices(tmp_path):
    head = {"lm_head.weight": V2_RAGGED.checkpoint.tensors["model.embed_tokens.weight"]}
    folder, dump = write(V2_RAGGED, tmp_path / "checkpoint", head), tmp_path / "dump.mlir"
    dump.write_text(succeed(COMPILE, folder / "config.json", *CHECK).stdout)
    succeed(COMPILE, dump, "--weights", folder, *CHECK)


def test_an_adapter_beside_the_weights(checkpoint):
    (checkpoint / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    succeed(COMPILE, checkpoint, *CHECK)  # as a merge leaves it
    write_safetensors(checkpoint / "adapter_model.safetensors", {f"base_model.model.{ATTENTION}.lora_A.weight": ZEROS})
    assert "adapter_config.json" in refuse(COMPILE, checkpoint, *CHECK)
    assert "adapter_config.json" in refuse(COMPILE, checkpoint / "config.json", "--weights", checkpoint, *CHECK)
    succeed(COMPILE, checkpoint, *CHECK, "--ignore-tensors", "base_model.*")


@pytest.mark.parametrize(
    ("layers", "tensors", "warns"),
    [(1, {}, True), (1, {"model.layers.1.enorm.weight": ONES}, False), (2, {}, False)],
    ids=["a_layer_of_the_model", "a_draft", "a_draft_that_is_not_stored"],
)
def test_a_counted_draft_without_an_enorm(tmp_path, layers, tensors, warns):
    folder = write(V2_LITE, tmp_path, tensors, num_hidden_layers=layers, num_nextn_predict_layers=1)
    assert (f"model.layers.{layers} is left out as a draft" in succeed(COMPILE, folder, *CHECK).stderr) == warns
