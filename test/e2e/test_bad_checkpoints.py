"""Configs and checkpoints that must be refused, with a message that names the cause."""

import json
import math
import os
import struct
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import BF16, Format, Tensor, awq, float_tensor, fp8, word_tensor, write_safetensors
from harness.devices import CPU
from harness.models import V2_LITE, V3_MIXED, YARN, awq_settings, packed_settings
from harness.tools import COMPILE, refuse, succeed

O_PROJ = "model.layers.1.self_attn.o_proj"


def refusal(model):
    """The message, once it is clear that the compile left nothing behind."""
    before = sorted(os.listdir(model.parent))
    message = refuse(COMPILE, model, "--target", "cpu", "-o", model.parent / "artifact")
    assert sorted(os.listdir(model.parent)) == before
    return message


def zeroed(tensor):
    return replace(tensor, data=bytes(len(tensor.data)))


def config_file(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


@pytest.mark.parametrize(
    "key",
    [
        "model_type",
        "vocab_size",
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "q_lora_rank",
        "kv_lora_rank",
        "qk_nope_head_dim",
        "qk_rope_head_dim",
        "v_head_dim",
        "intermediate_size",
        "moe_intermediate_size",
        "n_routed_experts",
        "n_shared_experts",
        "num_experts_per_tok",
    ],
)
def test_missing_key(tmp_path, key):
    config = {name: value for name, value in V3_MIXED.config.items() if name != key}
    assert f'config.json: "{key}" is missing' in refusal(config_file(tmp_path, config))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model_type", "gpt2", "deepseek_v2"),
        ("model_type", 3, "string"),
        ("hidden_size", 0, "is 0"),
        ("hidden_size", -128, "is -128"),
        ("hidden_size", 127.5, "whole number"),
        ("hidden_size", "128", "whole number"),
        ("vocab_size", 2**63, "whole number"),
        ("num_hidden_layers", 10**9, "whole number"),
        ("max_position_embeddings", 0, "whole number"),
        ("qk_rope_head_dim", 63, "even"),
        ("rms_norm_eps", -1, "not negative"),
        ("rms_norm_eps", math.nan, "is NaN, but it must be a finite number"),
        ("routed_scaling_factor", math.inf, "is Infinity, but it must be a finite number"),
        ("max_position_embeddings", math.inf, "is Infinity"),
        ("eos_token_id", [1, math.nan], "is [1,NaN]"),
        ("attention_bias", math.nan, "true or false"),
        ("rope_theta", 0, "above 1"),
        ("rope_scaling", "yarn", "object"),
        ("rope_scaling", {**YARN, "type": "mrope"}, "mrope"),
        ("rope_scaling", {**YARN, "factor": 0}, "factor"),
        ("rope_scaling", {**YARN, "mscale_all_dim": 3e38}, "at most 1000"),
        ("intermediate_size", 2**22, "whole number"),
        ("hidden_act", "gelu", "silu"),
        ("attention_bias", "yes", "true or false"),
        ("num_experts_per_tok", 9, "from 1 to 8"),
        ("num_experts_per_tok", 5, "hold only 4"),
        ("n_group", 3, "divide"),
        ("n_group", 8, "two best"),
        ("topk_group", 5, "from 1 to 4"),
        ("topk_method", "random", "noaux_tc"),
        ("scoring_func", "softmax", "sigmoid"),
        ("eos_token_id", "</s>", "token id"),
        ("quantization_config", {**awq_settings(32), "quant_method": "bitsandbytes"}, "bitsandbytes"),
        ("quantization_config", {**awq_settings(32), "version": "gemv"}, "gemv"),
        ("quantization_config", {**awq_settings(32), "bits": 8}, "4 bits"),
        ("quantization_config", awq_settings(0), "group_size"),
        ("quantization_config", {"quant_method": "gptq", "bits": 3}, "4 bits"),
        ("quantization_config", {"quant_method": "gptq", "checkpoint_format": "marlin"}, "gptq_v2"),
        ("quantization_config", {"quant_method": "fp8", "fmt": "e5m2"}, "e4m3"),
        ("quantization_config", {"quant_method": "fp8", "weight_block_size": [128, 24]}, "multiple of 16"),
        ("quantization_config", {"quant_method": "fp8", "weight_block_size": [128]}, "list of 2"),
        ("quantization_config", packed_settings(num_bits=8), "4 bits"),
        ("quantization_config", {**packed_settings(), "format": "marlin-24"}, "pack-quantized"),
        ("quantization_config", {**packed_settings(), "ignore": ["re:("]}, "ignore"),
        ("quantization_config", packed_settings(type="float"), "NVFP4"),
        ("quantization_config", {**packed_settings(), "sparsity_config": {"format": "sparse-24-bitmask"}}, "dense"),
        ("quantization_config", {"quant_method": "modelopt", "quant_algo": "W8A16"}, "W8A16"),
        ("quantization_config", {"quant_method": "auto-round", "bits": 2}, "4 bits"),
        ("quantization_config", {"quant_method": "auto-round", "data_type": "mx_fp"}, "mx_fp"),
        ("quantization_config", {"quant_method": "auto-round", "packing_format": "gguf:q4_0"}, "gguf"),
        ("quantization", {"group_size": 64, "bits": 4}, "MLX"),
        ("mlp_layer_types", ["dense"], "each layer"),
        ("partial_rotary_factor", 0.5, "rotary"),
    ],
)
def test_impossible_value(tmp_path, key, value, cause):
    message = refusal(config_file(tmp_path, {**V3_MIXED.config, "quantization_config": None, key: value}))
    assert f'"{key}' in message
    assert cause in message


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"model_type": "deepseek_v2",\n"hidden', "line 2"),
        (b"\x89PNG\r\n\x1a\n\x00", "not valid JSON"),
        (b"[1, 2]", "JSON object"),
        (b"[" * 100_000, "nests deeper"),
    ],
    ids=["empty", "cut_short", "binary", "list", "deep"],
)
def test_config_that_is_no_json_object(checkpoint, contents, cause):
    (checkpoint / "config.json").write_bytes(contents)
    message = refusal(checkpoint)
    assert "config.json" in message
    assert cause in message


def test_model_that_does_not_exist(tmp_path):
    assert f"{tmp_path / 'nothing'} does not exist" in refusal(tmp_path / "nothing")


def test_folder_without_a_config(checkpoint):
    (checkpoint / "config.json").unlink()
    assert "config.json" in refusal(checkpoint)


def test_weights_in_another_file_format(checkpoint):
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    assert "pytorch_model.bin" in refusal(checkpoint)


@pytest.mark.parametrize(
    "name",
    [
        "model.embed_tokens.weight",
        "lm_head.weight",
        "model.norm.weight",
        f"{O_PROJ}.qweight",
        f"{O_PROJ}.qzeros",
        f"{O_PROJ}.scales",
        "model.layers.1.mlp.gate.weight",
        "model.layers.1.mlp.experts.3.down_proj.qweight",
    ],
)
def test_missing_tensor(checkpoint, name):
    tensors = {other: tensor for other, tensor in V2_LITE.checkpoint.tensors.items() if other != name}
    write_safetensors(checkpoint / "model.safetensors", tensors)
    assert f"{name} is missing" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("name", "tensor", "causes"),
    [
        ("lm_head.weight", float_tensor(np.zeros((128, 160)), "f16"), ["[128, 160]", "[160, 128]"]),
        ("model.norm.weight", float_tensor(np.zeros(127), "f16"), ["[127]", "[128]"]),
        (f"{O_PROJ}.scales", float_tensor(np.zeros((2, 64)), "f16"), ["[2, 64]", "[2, 128]"]),
        (f"{O_PROJ}.qweight", Tensor("I32", (32, 64), bytes(8192)), ["[32, 64]", "[128, 16]"]),
        (f"{O_PROJ}.qweight", Tensor("F32", (128, 16), bytes(8192)), ["F32", "I32"]),
        ("model.norm.weight", Tensor("I8", (128,), bytes(128)), ["I8"]),
        ("model.norm.weight", Tensor("F16", (128,), bytes(100)), ["100 bytes"]),
    ],
)
def test_tensor_of_another_shape_or_type(checkpoint, name, tensor, causes):
    write_safetensors(checkpoint / "model.safetensors", {**V2_LITE.checkpoint.tensors, name: tensor})
    message = refusal(checkpoint)
    assert all(part in message for part in (name, *causes)), message


@pytest.mark.parametrize("kept", [0, 5, 100, 50_000, -1])
def test_file_cut_short(checkpoint, kept):
    path = checkpoint / "model.safetensors"
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    message = refusal(checkpoint)
    assert f"{path} is cut short: it has {len(whole[:kept])} bytes" in message
    assert str(len(whole)) in message or kept in (0, 5, 100), "a whole header tells the size that is needed"


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "not a safetensors file"),
        (struct.pack("<Q", 4) + b"{..}", "not valid JSON"),
        (struct.pack("<Q", 8) + b'{"a": 1}', "damaged"),
    ],
    ids=["lfs_pointer", "web_page", "header_is_no_json", "header_describes_no_tensor"],
)
def test_file_that_is_no_safetensors(checkpoint, contents, cause):
    (checkpoint / "model.safetensors").write_bytes(contents)
    message = refusal(checkpoint)
    assert "model.safetensors" in message
    assert cause in message


def test_missing_shard(tmp_path):
    checkpoint = V3_MIXED.write(tmp_path / "checkpoint")
    (checkpoint / "model-00002-of-00003.safetensors").unlink()
    assert "model-00002-of-00003.safetensors" in refusal(checkpoint)


def test_index_that_points_outside_its_folder(tmp_path):
    checkpoint = V3_MIXED.write(tmp_path / "checkpoint")
    index = checkpoint / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-00001", "../checkpoint/model-00001"))
    assert "not a file inside its folder" in refusal(checkpoint)


def test_tensors_that_overlap(checkpoint):
    path = checkpoint / "model.safetensors"
    whole = path.read_bytes()
    (length,) = struct.unpack("<Q", whole[:8])
    header = json.loads(whole[8 : 8 + length])
    first, second = (f"model.layers.1.mlp.experts.{expert}.up_proj.scales" for expert in (0, 1))
    header[second]["data_offsets"] = header[first]["data_offsets"]
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + whole[8 + length :])
    assert f"{second} overlaps {first}" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (awq(64), "model.norm.weight"),
        (awq(64), "model.layers.0.self_attn.kv_a_layernorm.weight"),
        (awq(64), "model.layers.1.mlp.experts.3.down_proj.scales"),
        (Format("bf16", 32, "packed"), f"{O_PROJ}.weight_scale"),
        (fp8(128), f"{O_PROJ}.weight_scale_inv"),
        (awq(64), "lm_head.weight"),
        (awq(64), "model.embed_tokens.weight"),
        (Format("f16", 32, "gptq"), f"{O_PROJ}.qweight"),
        (Format("bf16", 32, "packed"), f"{O_PROJ}.weight_packed"),
    ],
    ids=["norm", "inner_norm", "awq", "packed", "fp8", "head", "embedding", "gptq_codes", "packed_codes"],
)
def test_a_tensor_of_zeros(tmp_path, form, name):
    model = replace(V2_LITE, format_of=lambda _: form).with_config(quantization_config=None)
    folder, tensors = model.write(tmp_path / "checkpoint"), model.checkpoint.tensors
    write_safetensors(folder / "model.safetensors", {**tensors, name: zeroed(tensors[name])})
    assert f"{name} is all zeros" in refusal(folder)


def test_codes_and_zero_points_of_zeros(checkpoint):
    tensors = V2_LITE.checkpoint.tensors
    lost = {name: zeroed(tensors[name]) for name in (f"{O_PROJ}.qweight", f"{O_PROJ}.qzeros")}
    write_safetensors(checkpoint / "model.safetensors", tensors | lost)
    assert f"{O_PROJ}.qweight is all zeros" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("form", "name", "lost"),
    [
        (awq(64), "model.norm.weight", 33),
        (awq(64), "model.norm.weight", 254),
        (awq(64), f"{O_PROJ}.scales", 40),
        (Format("f16", 32, "gptq", order=1), f"{O_PROJ}.scales", 300),
        (Format("bf16", 32, "packed"), f"{O_PROJ}.weight_scale", 200),
    ],
    ids=["norm", "most_of_a_norm", "awq", "act_order", "packed"],
)
def test_a_tensor_that_ends_in_zeros(tmp_path, form, name, lost):
    model = replace(V2_LITE, format_of=lambda _: form).with_config(quantization_config=None)
    folder, tensors = model.write(tmp_path / "checkpoint"), model.checkpoint.tensors
    cut = replace(tensors[name], data=tensors[name].data[:-lost] + bytes(lost))
    write_safetensors(folder / "model.safetensors", {**tensors, name: cut})
    assert f"{name} ends in a run of zeros" in refusal(folder)


def test_padding_and_pruning_are_no_damage(tmp_path):
    model = V2_LITE.with_config()
    stored = model.checkpoint
    for table in ("model.embed_tokens.weight", "lm_head.weight"):
        stored.add(table, stored.weights[table] * (np.arange(160) < 120)[:, None], "f16")
    dead_channels = (np.arange(128) % 3 == 0) | (np.arange(128) >= 110)
    stored.add("model.norm.weight", np.where(dead_channels, 0, 1.0), "f16")

    # As AutoAWQ stores an expert of zeros.
    pruned = "model.layers.1.mlp.experts.2.down_proj"
    stored.weights[f"{pruned}.weight"][:] = 0
    stored.tensors[f"{pruned}.scales"] = float_tensor(np.full((2, 128), 1e-5 / 15), "f16")
    for leaf in ("qweight", "qzeros"):
        stored.tensors[f"{pruned}.{leaf}"] = zeroed(stored.tensors[f"{pruned}.{leaf}"])

    # A last group of inputs that was added after quantising.
    padded = "model.layers.0.mlp.down_proj"
    stored.weights[f"{padded}.weight"][:, 128:] = 0
    for name in (f"{padded}.{leaf}" for leaf in ("qweight", "qzeros", "scales")):
        data = stored.tensors[name].data
        stored.tensors[name] = replace(stored.tensors[name], data=data[: len(data) // 3 * 2].ljust(len(data), b"\0"))
    artifact = CPU.compile(model.write(tmp_path / "checkpoint"), tmp_path / "artifact")
    model.check(artifact.logits(model.prompt), CPU.roundoff)


def test_a_file_whose_end_was_never_written(checkpoint):
    path = checkpoint / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-20_000] + bytes(20_000))
    assert "zeros, so its file is damaged" in refusal(checkpoint)


def test_zeros_that_are_no_damage(tmp_path):
    """A bias, all but the end of a norm, and the scales of a matrix that is itself 0."""
    model = replace(V3_MIXED, format_of=lambda _: Format("f16", 32, "packed"), shards=1)
    stored = model.checkpoint
    stored.add(f"{O_PROJ}.bias", np.zeros(128), "f16")
    stored.add("model.layers.1.mlp.gate.e_score_correction_bias", np.zeros(8), "f32")
    stored.add("model.norm.weight", np.eye(128)[-1], "f16")
    stored.weights[f"{O_PROJ}.weight"][:] = 0
    stored.tensors[f"{O_PROJ}.weight_scale"] = zeroed(stored.tensors[f"{O_PROJ}.weight_scale"])
    stored.tensors[f"{O_PROJ}.weight_packed"] = word_tensor(np.full((128, 16), 0x88888888))
    artifact = CPU.compile(model.write(tmp_path / "checkpoint"), tmp_path / "artifact")
    model.check(artifact.logits(model.prompt), CPU.roundoff)


@pytest.mark.parametrize(
    "trace", [".cache/huggingface/download/a1.incomplete", "model.safetensors.crdownload", "model.safetensors.aria2"]
)
def test_download_that_has_not_ended(checkpoint, trace):
    if not trace.endswith("aria2"):
        (checkpoint / "model.safetensors").unlink()
    (checkpoint / trace).parent.mkdir(parents=True, exist_ok=True)
    (checkpoint / trace).touch()
    assert f"{trace} shows that the download" in refusal(checkpoint)


def test_link_to_nothing(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    (checkpoint / "model.safetensors").symlink_to("../blobs/gone")
    assert "model.safetensors is a link to nothing" in refusal(checkpoint)


@pytest.mark.parametrize(("name", "shape"), [("model.norm.weight", (128,)), (f"{O_PROJ}.scales", (2, 128))])
def test_weight_that_is_not_finite(checkpoint, name, shape):
    values = np.ones(shape)
    values.flat[77] = np.nan
    write_safetensors(
        checkpoint / "model.safetensors", {**V2_LITE.checkpoint.tensors, name: float_tensor(values, "f16")}
    )
    assert f"{name.rpartition('.')[0]}.weight holds a NaN" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (BF16, f"{O_PROJ}.weight"),
        (awq(64, "bf16"), f"{O_PROJ}.scales"),
        (fp8(128), f"{O_PROJ}.weight_scale_inv"),
    ],
    ids=["weight", "int4_scale", "fp8_scale"],
)
def test_a_flipped_exponent_bit(tmp_path, form, name):
    model = replace(V2_LITE, format_of=lambda _: form).with_config(quantization_config=None)
    folder, tensors = model.write(tmp_path / "checkpoint"), model.checkpoint.tensors
    data = tensors[name].data
    flipped = replace(tensors[name], data=data[:-1] + bytes([data[-1] ^ 0x40]))
    write_safetensors(folder / "model.safetensors", {**tensors, name: flipped})
    message = refusal(folder)
    assert f"{O_PROJ}.weight holds" in message
    assert "far larger than any trained weight" in message


def test_a_named_config_json_keeps_the_settings_beside_it(tmp_path):
    config = config_file(
        tmp_path, {key: value for key, value in V2_LITE.config.items() if key != "quantization_config"}
    )
    (tmp_path / "quant_config.json").write_text(json.dumps({"w_bit": 4, "q_group_size": 32}))
    assert (
        "#model.encoding<int4, group = 32>"
        in succeed(COMPILE, config, "--target", "cpu", "--stop-after", "frontend").stdout
    )
