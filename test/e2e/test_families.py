"""The families beside DeepSeek V2 and V3."""

import json
from dataclasses import replace

import pytest
from harness.checkpoint import BF16, awq
from harness.devices import CPU
from harness.models import V2_LITE, V3_MIXED, YARN, Model, awq_settings
from harness.tools import COMPILE, RUN, refuse, succeed

PREFILL = ("--prefill", 62)

LLAMA = Model(
    "llama",
    {
        "model_type": "llama",
        "vocab_size": 160,
        "hidden_size": 96,
        "intermediate_size": 136,
        "num_hidden_layers": 2,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "attention_bias": False,
        "rope_theta": 5000,
        "rope_scaling": {
            "type": "llama3",
            "factor": 8,
            "low_freq_factor": 1,
            "high_freq_factor": 4,
            "original_max_position_embeddings": 64,
        },
    },
    lambda _: BF16,
    element="bf16",
)
QWEN2 = replace(LLAMA, name="qwen2", format_of=lambda _: awq(32), element="f16").with_config(
    model_type="qwen2", tie_word_embeddings=False, head_dim=16, rope_scaling=YARN, quantization_config=awq_settings(32)
)

QWEN3 = replace(QWEN2, name="qwen3").with_config(model_type="qwen3", rms_norm_eps=0.1, attention_bias=True)
QWEN3_MOE = replace(QWEN3, name="qwen3_moe").with_config(
    model_type="qwen3_moe",
    num_hidden_layers=4,
    attention_bias=False,
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    norm_topk_prob=False,
    decoder_sparse_step=2,
    mlp_only_layers=[3],
)

FACTORS = [1 + index / 4 for index in range(32)]
LONGROPE = {
    "type": "longrope",
    "short_factor": FACTORS,
    "long_factor": FACTORS,
    "original_max_position_embeddings": 128,
}
# A large epsilon shows whether it follows the scale of the stream.
MINICPM3 = Model(
    "minicpm3",
    {key: value for key, value in V2_LITE.config.items() if key not in ("n_routed_experts", "quantization_config")},
    lambda _: BF16,
    element="bf16",
).with_config(
    model_type="minicpm3",
    q_lora_rank=64,
    rms_norm_eps=0.5,
    scale_emb=1.5,
    scale_depth=0.9,
    dim_model_base=32,
    rope_scaling=LONGROPE,
)
GLM = V3_MIXED.with_config(
    model_type="glm4_moe_lite",
    rms_norm_eps=1e-5,
    n_group=1,
    topk_group=1,
    routed_scaling_factor=1.8,
    rope_interleave=True,
)


def check_with_config(model, config, folder):
    """Compiles the model's weights under another spelling of its config."""
    (model.write(folder / "checkpoint") / "config.json").write_text(json.dumps(config))
    artifact = CPU.compile(folder / "checkpoint", folder / "artifact")
    model.check(artifact.logits(model.prompt), CPU.roundoff)
    return artifact


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


@pytest.mark.parametrize("model", [LLAMA, QWEN2, QWEN3_MOE, MINICPM3], ids=lambda model: model.name)
def test_logits(compiled, device, model):
    model.check(compiled(device, model).logits(model.prompt, *PREFILL), device.roundoff)


def test_llama_with_biases_and_linear_rope(tmp_path):
    model = LLAMA.with_config(attention_bias=True, mlp_bias=True, rope_scaling={"type": "linear", "factor": 4})
    check_with_config(model, model.config, tmp_path)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (
            GLM,
            ("topk_method", "rms_norm_eps", "n_group", "topk_group", "routed_scaling_factor", "first_k_dense_replace"),
        ),
        (LLAMA.with_config(num_key_value_heads=6, head_dim=16), ("num_key_value_heads", "head_dim")),
        (MINICPM3.with_config(tie_word_embeddings=True), ("v_head_dim", "tie_word_embeddings")),
        (V3_MIXED.with_config(model_type="kimi_k2"), ("topk_method", "routed_scaling_factor")),
        (QWEN3.with_config(head_dim=128), ("head_dim",)),
        (
            QWEN3_MOE.with_config(norm_topk_prob=True, decoder_sparse_step=1, mlp_only_layers=[]),
            ("head_dim", "decoder_sparse_step", "mlp_only_layers"),
        ),
    ],
    ids=["glm4_moe_lite", "llama", "minicpm3", "kimi_k2", "qwen3", "qwen3_moe"],
)
def test_defaults_follow_the_model_type(tmp_path, model, keys):
    check_with_config(model, without(model.config, *keys), tmp_path)


def test_the_inner_norms_of_glm_follow_the_config(tmp_path):
    model = GLM.with_config(rms_norm_eps=0.1)
    check_with_config(model, model.config, tmp_path)


NORMALISED_V2 = V2_LITE.with_config(norm_topk_prob=True, routed_scaling_factor=4)


def test_v2_normalises_its_experts_in_place_of_scaling_them(compiled, device):
    NORMALISED_V2.check(compiled(device, NORMALISED_V2).logits(NORMALISED_V2.prompt, *PREFILL), device.roundoff)


@pytest.mark.parametrize(
    "changes", [{"num_experts_per_tok": 1}, {"model_type": "deepseek_v3"}], ids=["lone_expert", "softmax_in_v3"]
)
def test_norm_topk_prob_that_keeps_the_scaling(tmp_path, changes):
    model = NORMALISED_V2.with_config(**changes)
    check_with_config(model, model.config, tmp_path)


def test_a_window_that_no_layer_of_llama_has(tmp_path):
    model = LLAMA.with_config(sliding_window=8, layer_types=["full_attention"] * 2)
    check_with_config(model, model.config, tmp_path)


def test_null_switches_a_scale_off(tmp_path):
    model = MINICPM3.with_config(scale_depth=2**0.5, dim_model_base=128)
    check_with_config(model, {**model.config, "scale_depth": None, "dim_model_base": None}, tmp_path)


def test_yarn_that_is_added_to_a_config_stretches_its_context(tmp_path):
    model = QWEN2.with_config(max_position_embeddings=32, rope_scaling={**YARN, "original_max_position_embeddings": 32})
    check_with_config(model, model.config, tmp_path)


def test_layer_types_say_which_layers_have_experts(tmp_path):
    check_with_config(GLM, {**GLM.config, "first_k_dense_replace": 2, "mlp_layer_types": ["dense", "sparse"]}, tmp_path)


def test_the_text_model_of_a_wrapper(tmp_path):
    text = without(V3_MIXED.config, "quantization_config")
    config = {
        "model_type": "kimi_k25",
        "text_config": text,
        "quantization_config": awq_settings(32),
        "vision_config": {},
    }
    check_with_config(V3_MIXED, config, tmp_path)


def test_a_context_that_would_attend_otherwise_is_refused_by_name(tmp_path):
    model = MINICPM3.with_config(rope_scaling={**LONGROPE, "long_factor": FACTORS[::-1]})
    key = "original_max_position_embeddings"
    artifact = check_with_config(model, model.config, tmp_path)
    assert len(artifact.logits([1] * 128)) == 128
    for job in (("--logits", tmp_path / "logits.npy"), ("--generate", 1, "--context", 256)):
        assert key in refuse(RUN, artifact.path, "--tokens", artifact.token_file([1] * 129), *job)
    assert key in artifact.run("--tokens", artifact.token_file([1] * 128), "--generate", 3).stderr
    assert key in succeed(COMPILE, tmp_path / "checkpoint", *CPU.flags, "--stop-after", "frontend").stderr


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({**LLAMA.config, "num_key_value_heads": 4}, "num_key_value_heads"),
        ({**LLAMA.config, "head_dim": 33}, "head_dim"),
        ({**LLAMA.config, "layer_types": ["linear_attention"] * 2}, "layer_types"),
        ({**LLAMA.config, "layer_types": ["sliding_attention"], "sliding_window": 8}, "layer_types"),
        ({**LLAMA.config, "layer_types": ["sliding_attention"] * 2}, "sliding_window"),
        ({**QWEN2.config, "use_sliding_window": True, "max_window_layers": 0, "sliding_window": 0}, "sliding_window"),
        ({**MINICPM3.config, "rope_scaling": {**LONGROPE, "short_factor": [1]}}, "short_factor"),
        ({"model_type": "kimi_k25"}, "text_config"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_impossible_configs(tmp_path, config, key):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert key in refuse(COMPILE, tmp_path / "config.json", *CPU.flags, "--stop-after", "frontend")
