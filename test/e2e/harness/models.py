"""Small models, each with a prompt and the logits that it must give."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.checkpoint import BF16, F16, Checkpoint, Format, awq
from harness.numbers import BFLOAT16_ROUNDOFF, Floats, assert_close
from harness.reference import Config, Evaluation, has_experts, has_indexer, rms

PROMPT_LENGTH = 70  # a little more than a page of the cache
# Router logits have a deviation near 1, and in bf16 the errors of their differences have one of up to 5 roundoffs.
SAFE_MARGIN = 32 * BFLOAT16_ROUNDOFF


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    config: Config
    format_of: Callable[[str], Format]  # a projection's, by its name
    element: str = "f16"  # of everything else
    up_gain: float = 1
    shards: int = 1
    prediction_layers: int = 0  # stored after the model's own
    has_draft: bool = False  # whether the first of those has all that a draft needs

    def with_config(self, **changes: object) -> "Model":
        return replace(self, config={**self.config, **changes})

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return WeightDrawer(self).draw()

    def write(self, folder: Path) -> Path:
        self.checkpoint.write(folder, self.shards)
        (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        return folder

    def evaluate(self, tokens: Sequence[int], roundoff: float = 0, seed: int = 0) -> Evaluation:
        return Evaluation(self.config, self.checkpoint.weights, tokens, roundoff, seed)

    @cached_property
    def prompt(self) -> list[int]:
        """Random tokens, of which each is drawn again until rounding cannot tip its choice of experts."""
        random = np.random.default_rng(0)
        tokens = random.integers(0, self.config["vocab_size"], PROMPT_LENGTH)
        while (unsafe := self.evaluate(tokens.tolist()).margins < SAFE_MARGIN).any():
            tokens[unsafe] = random.integers(0, self.config["vocab_size"], unsafe.sum())
        return [int(token) for token in tokens]

    def check(self, logits: Floats, roundoff: float) -> None:
        """Checks the logits of the prompt, or of its start."""
        tokens = self.prompt[: len(logits)]
        exact = self.evaluate(tokens).logits
        errors = np.hstack([self.evaluate(tokens, roundoff, seed).logits - exact for seed in range(4)])
        assert_close(logits, exact, rms(errors), self.name)


class WeightDrawer:
    def __init__(self, model: Model) -> None:
        self.model, self.config, self.hidden = model, model.config, model.config["hidden_size"]
        self.checkpoint = Checkpoint()
        self.random = self.checkpoint.random

    def draw(self) -> Checkpoint:
        vocabulary, floats = self.config["vocab_size"], Format(self.model.element)
        self.checkpoint.add_matrix("model.embed_tokens", vocabulary, self.hidden, floats, np.sqrt(self.hidden))
        self.norm("model.norm", self.hidden)
        if not self.config["tie_word_embeddings"]:
            self.checkpoint.add_matrix("lm_head", vocabulary, self.hidden, floats)
        for index in range(self.config["num_hidden_layers"] + self.model.prediction_layers):
            layer = f"model.layers.{index}"
            self.norm(f"{layer}.input_layernorm", self.hidden)
            (self.latent_attention if "kv_lora_rank" in self.config else self.grouped_attention)(f"{layer}.self_attn")
            if has_indexer(self.config, index):
                self.indexer(f"{layer}.self_attn.indexer")
            self.norm(f"{layer}.post_attention_layernorm", self.hidden)
            if has_experts(self.config, index):
                self.mixture(f"{layer}.mlp")
            else:
                self.mlp(f"{layer}.mlp", self.config["intermediate_size"])
        if self.model.has_draft:
            layer = f"model.layers.{self.config['num_hidden_layers']}"
            for norm in ("enorm", "hnorm", "shared_head.norm"):
                self.norm(f"{layer}.{norm}", self.hidden)
            self.checkpoint.add_matrix(f"{layer}.eh_proj", self.hidden, 2 * self.hidden, BF16)
        return self.checkpoint

    def norm(self, layer: str, width: int) -> None:
        self.checkpoint.add(f"{layer}.weight", self.random.uniform(0.5, 1.5, width), self.model.element)

    def projection(self, layer: str, rows: int, columns: int, bias: bool = False, gain: float = 1) -> None:
        self.checkpoint.add_matrix(layer, rows, columns, self.model.format_of(layer), gain)
        if bias:
            self.checkpoint.add(f"{layer}.bias", self.random.normal(0, 0.3, rows), self.model.element)

    def grouped_attention(self, layer: str) -> None:
        heads, key_heads, width = (
            self.config[key] for key in ("num_attention_heads", "num_key_value_heads", "head_dim")
        )
        bias = self.config["attention_bias"]
        for part, count in (("q", heads), ("k", key_heads), ("v", key_heads)):
            self.projection(
                f"{layer}.{part}_proj", count * width, self.hidden, bias or self.config["model_type"] == "qwen2"
            )
        self.projection(f"{layer}.o_proj", self.hidden, heads * width, bias)
        if self.config["model_type"].startswith("qwen3"):
            self.norm(f"{layer}.q_norm", width)
            self.norm(f"{layer}.k_norm", width)

    def index_queries(self, layer: str) -> None:
        heads = self.config["index_n_heads"]
        self.projection(f"{layer}.wq_b", heads * self.config["index_head_dim"], self.config["q_lora_rank"])
        self.checkpoint.add_matrix(f"{layer}.weights_proj", heads, self.hidden, Format(self.model.element))

    def indexer(self, layer: str) -> None:
        width = self.config["index_head_dim"]
        self.index_queries(layer)
        self.projection(f"{layer}.wk", width, self.hidden)
        self.norm(f"{layer}.k_norm", width)
        self.checkpoint.add(f"{layer}.k_norm.bias", self.random.normal(0, 0.3, (width,)), "f32")

    def latent_attention(self, layer: str) -> None:
        heads, bias = self.config["num_attention_heads"], self.config["attention_bias"]
        rank, query_rank = self.config["kv_lora_rank"], self.config["q_lora_rank"]
        nope, rope, value = (self.config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
        if query_rank:
            self.projection(f"{layer}.q_a_proj", query_rank, self.hidden, bias)
            self.norm(f"{layer}.q_a_layernorm", query_rank)
            self.projection(f"{layer}.q_b_proj", heads * (nope + rope), query_rank)
        else:
            self.projection(f"{layer}.q_proj", heads * (nope + rope), self.hidden)
        self.projection(f"{layer}.kv_a_proj_with_mqa", rank + rope, self.hidden, bias)
        self.norm(f"{layer}.kv_a_layernorm", rank)
        self.projection(f"{layer}.kv_b_proj", heads * (nope + value), rank)
        self.projection(f"{layer}.o_proj", self.hidden, heads * value, bias)

    def mlp(self, layer: str, width: int) -> None:
        bias = self.config.get("mlp_bias", False)
        self.projection(f"{layer}.gate_proj", width, self.hidden, bias)
        self.projection(f"{layer}.up_proj", width, self.hidden, bias, self.model.up_gain)
        self.projection(f"{layer}.down_proj", self.hidden, width, bias)

    def mixture(self, layer: str) -> None:
        experts = self.config.get("n_routed_experts") or self.config["num_experts"]
        width = self.config["moe_intermediate_size"]
        self.checkpoint.add_matrix(f"{layer}.gate", experts, self.hidden, Format(self.model.element))
        if self.config.get("topk_method") == "noaux_tc":
            biases = self.random.uniform(6.8, 7.1, (experts,))  # so close together that bf16 would merge them
            self.checkpoint.add(f"{layer}.gate.e_score_correction_bias", biases, "f32")
        for expert in range(experts):
            self.mlp(f"{layer}.experts.{expert}", width)
        if self.config.get("n_shared_experts"):
            self.mlp(f"{layer}.shared_experts", self.config["n_shared_experts"] * width)


def awq_settings(group: int) -> Config:
    return {"quant_method": "awq", "version": "gemm", "bits": 4, "group_size": group, "zero_point": True}


def packed_settings(**weights: object) -> Config:
    scheme = {"num_bits": 4, "type": "int", "group_size": 32, **weights}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"0": {"weights": scheme}},
    }


# The short trained context puts the ramp among pairs that turn visibly within the prompt.
YARN = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 256, "beta_fast": 32, "beta_slow": 1}

# As in the released model, only the dense layer's down_proj misses the Marlin rule.
V2_LITE = Model(
    "v2_lite",
    {
        "model_type": "deepseek_v2",
        "torch_dtype": "float16",
        "vocab_size": 160,
        "eos_token_id": 1,
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "max_position_embeddings": 163840,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "num_attention_heads": 2,
        "attention_bias": False,
        "q_lora_rank": None,
        "kv_lora_rank": 128,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 64,
        "v_head_dim": 64,
        "rope_theta": 10000,
        "rope_scaling": {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
        "first_k_dense_replace": 1,
        "intermediate_size": 192,
        "moe_intermediate_size": 128,
        "n_routed_experts": 4,
        "n_shared_experts": 2,
        "num_experts_per_tok": 2,
        "topk_method": "greedy",
        "routed_scaling_factor": 1.0,
        "quantization_config": awq_settings(64),
    },
    lambda _: awq(64),
)

# No width fills a tile, and most matrices end in a partial group.
V2_RAGGED = replace(V2_LITE, name="v2_ragged", format_of=lambda _: awq(20)).with_config(
    vocab_size=131,
    hidden_size=72,
    tie_word_embeddings=True,
    num_attention_heads=20,
    kv_lora_rank=40,
    qk_nope_head_dim=8,
    qk_rope_head_dim=8,
    v_head_dim=8,
    rope_scaling=None,
    intermediate_size=88,
    moe_intermediate_size=24,
    n_routed_experts=6,
    n_shared_experts=1,
    topk_method="group_limited_greedy",
    n_group=3,
    topk_group=2,
    routed_scaling_factor=2.5,
    quantization_config=awq_settings(20),
)


def mixed_format(layer: str) -> Format:
    """The config lists none of the layers that are stored in floats."""
    if layer.startswith("model.layers.0.self_attn") or layer.endswith("experts.2.down_proj"):
        return BF16
    if layer.endswith("0.mlp.up_proj") or ".experts.5." in layer:
        return F16
    return awq(32, "bf16")


# A large epsilon shows whether the inner norms keep their own.
V3_MIXED = replace(
    V2_LITE, name="v3_mixed", format_of=mixed_format, element="bf16", shards=3, prediction_layers=1
).with_config(
    model_type="deepseek_v3",
    torch_dtype="bfloat16",
    rms_norm_eps=0.1,
    attention_bias=True,
    q_lora_rank=64,
    rope_interleave=False,
    rope_theta=50000,
    rope_scaling={**YARN, "mscale": 1.0, "mscale_all_dim": 0.5},
    moe_intermediate_size=64,
    n_routed_experts=8,
    n_shared_experts=1,
    topk_method="noaux_tc",
    n_group=4,
    topk_group=2,
    norm_topk_prob=True,
    routed_scaling_factor=2.5,
    num_nextn_predict_layers=1,
    quantization_config=awq_settings(32),
)

V32 = V3_MIXED.with_config(model_type="deepseek_v32", index_topk=12, index_n_heads=5, index_head_dim=80)

V2_LARGE_VALUES = replace(V2_LITE, name="v2_large_values", up_gain=2e5)
V2_LARGE_VALUES_3_DENSE = replace(V2_LARGE_VALUES, name="v2_large_values_3_dense").with_config(
    num_hidden_layers=4, first_k_dense_replace=3
)
