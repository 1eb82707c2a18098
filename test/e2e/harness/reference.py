"""The model families in float64, as plainly as they can be written. It shares nothing with the compiler."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness import sparse
from harness.numbers import Floats
from harness.routing import Router, Routing, sigmoid

Config = dict[str, Any]


def rms(x: Floats, epsilon: float = 0) -> Floats:
    result: Floats = np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + epsilon)
    return result


def pair_slices(width: int, adjacent: bool) -> tuple[slice, slice]:
    return (slice(0, width, 2), slice(1, width, 2)) if adjacent else (slice(0, width // 2), slice(width // 2, width))


def rotate(x: Floats, angles: Floats, adjacent: bool) -> Floats:
    first, second = pair_slices(x.shape[-1], adjacent)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    result = np.empty_like(x)
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def window_of(config: Config, index: int) -> int:
    """The sliding window of a layer, or 0."""
    if config["model_type"] == "qwen2" and not config.get("use_sliding_window"):
        return 0
    if "layer_types" in config:
        slides = config["layer_types"][index] == "sliding_attention"
    else:
        slides = config["model_type"] == "qwen2" and index >= config["max_window_layers"]
    return int(config["sliding_window"] or 0) if slides else 0


def rope_settings(config: Config) -> tuple[Floats, float, float]:
    """Each pair's frequency, the factor on the turned entries, and the factor on the scores."""
    width, scaling = config.get("qk_rope_head_dim") or config["head_dim"], config.get("rope_scaling")
    frequencies = config["rope_theta"] ** (-np.arange(0, width, 2) / width)
    if not scaling:
        return frequencies, 1, 1
    trained = scaling.get("original_max_position_embeddings")
    match scaling["type"]:
        case "linear":
            return frequencies / scaling["factor"], 1, 1
        case "llama3":
            ends = scaling["low_freq_factor"], scaling["high_freq_factor"]
            return (
                frequencies * np.interp(trained * frequencies / (2 * math.pi), ends, (1 / scaling["factor"], 1)),
                1,
                1,
            )
        case "longrope":
            amplitude = math.sqrt(1 + math.log(config["max_position_embeddings"] / trained, trained))
            return frequencies / scaling["short_factor"], amplitude, 1
    return yarn_settings(scaling, frequencies, config["rope_theta"])


def yarn_settings(yarn: Config, frequencies: Floats, theta: float) -> tuple[Floats, float, float]:
    width, pairs = 2 * len(frequencies), np.arange(len(frequencies))

    def pair_with_turns(turns: float) -> float:
        return float(width / 2 * math.log(yarn["original_max_position_embeddings"] / (2 * math.pi * turns), theta))

    def magnitude(strength: float) -> float:
        return 1 + strength * math.log(yarn["factor"]) / 10

    low = max(math.floor(pair_with_turns(yarn["beta_fast"])), 0)
    high = min(math.ceil(pair_with_turns(yarn["beta_slow"])), width - 1)
    stretched = np.clip((pairs - low) / (high - low or 0.001), 0, 1)
    own, shared = yarn.get("mscale", 0), yarn.get("mscale_all_dim", 0)
    amplitude = magnitude(own) / magnitude(shared) if own and shared else magnitude(1)
    return frequencies * (1 - stretched + stretched / yarn["factor"]), amplitude, magnitude(shared) ** 2


def router_of(config: Config) -> Router:
    if config["model_type"] == "qwen3_moe":
        return Router("greedy", config["num_experts_per_tok"], normalise=config["norm_topk_prob"])
    method = config["topk_method"]
    groups, kept = (1, 1) if method == "greedy" else (config["n_group"], config["topk_group"])
    chosen, scale = config["num_experts_per_tok"], config["routed_scaling_factor"]
    if config["model_type"] != "deepseek_v2":
        return Router(method, chosen, groups, kept, scale, config.get("norm_topk_prob", True))
    normalise = config.get("norm_topk_prob", False) and chosen > 1
    return Router(method, chosen, groups, kept, 1 if normalise else scale, normalise)


def inner_norm_epsilon(config: Config) -> float:
    return float(config["rms_norm_eps"]) if config["model_type"].startswith("glm") else 1e-6


def has_indexer(config: Config, layer: int) -> bool:
    return "index_topk" in config and config.get("indexer_types", ["full"] * (layer + 1))[layer] == "full"


def has_experts(config: Config, layer: int) -> bool:
    if config["model_type"] == "qwen3_moe":
        return (layer + 1) % config["decoder_sparse_step"] == 0 and layer not in config["mlp_only_layers"]
    return "n_routed_experts" in config and layer >= config["first_k_dense_replace"]


class Evaluation:
    """One sequence's `logits`, and for each token the narrowest of its routing `margins`.

    With a `roundoff`, the operands and results of each product are disturbed by up to that fraction, as a number
    format would disturb them. How far the logits then move is how far a correct implementation's may.
    """

    def __init__(
        self, config: Config, weights: Mapping[str, Floats], tokens: Sequence[int], roundoff: float = 0, seed: int = 0
    ) -> None:
        self.config, self.weights, self.roundoff = config, weights, roundoff
        self.random = np.random.default_rng(seed)
        self.margins: Floats = np.full(len(tokens), np.inf)
        self.largest_activation = 0.0
        self.inner_epsilon = inner_norm_epsilon(config)
        self.selection = sparse.visible(len(tokens))
        self.logits = self.forward(tokens)

    def forward(self, tokens: Sequence[int]) -> Floats:
        config, weights = self.config, self.weights
        epsilon = config["rms_norm_eps"]
        branch = config["scale_depth"] / math.sqrt(config["num_hidden_layers"]) if "scale_depth" in config else 1
        x = weights["model.embed_tokens.weight"][list(tokens)] * config.get("scale_emb", 1)
        for index in range(config["num_hidden_layers"]):
            x = self.layer(index, x, branch)
        self.states = self.norm("model.norm", x, epsilon)
        return self.head(self.states / (config["hidden_size"] / config.get("dim_model_base", config["hidden_size"])))

    def draft_states(self, states: Floats, following: Sequence[int]) -> Floats:
        """What the head reads of the draft layer, from the state of each token and the token that follows it."""
        index, epsilon = self.config["num_hidden_layers"], self.config["rms_norm_eps"]
        layer, embedded = f"model.layers.{index}", self.weights["model.embed_tokens.weight"][list(following)]
        both = [self.norm(f"{layer}.enorm", embedded, epsilon), self.norm(f"{layer}.hnorm", states, epsilon)]
        self.margins, self.selection = np.resize(self.margins, len(states)), sparse.visible(len(states))
        x = self.layer(index, self.linear(f"{layer}.eh_proj", np.hstack(both)))
        return self.norm(f"{layer}.shared_head.norm", x, epsilon)

    def layer(self, index: int, x: Floats, branch: float = 1) -> Floats:
        config, layer, epsilon = self.config, f"model.layers.{index}", self.config["rms_norm_eps"]
        normed = self.norm(f"{layer}.input_layernorm", x, epsilon)
        if "kv_lora_rank" in config:
            if has_indexer(config, index):
                self.selection = self.select(f"{layer}.self_attn", normed)
            x = x + branch * self.latent_attention(f"{layer}.self_attn", normed)
        else:
            x = x + branch * self.grouped_attention(f"{layer}.self_attn", normed, window_of(config, index))
        feed_forward = self.mixture if has_experts(config, index) else self.mlp
        return x + branch * feed_forward(f"{layer}.mlp", self.norm(f"{layer}.post_attention_layernorm", x, epsilon))

    def head(self, states: Floats) -> Floats:
        return self.linear("model.embed_tokens" if self.config["tie_word_embeddings"] else "lm_head", states)

    def disturb(self, x: Floats) -> Floats:
        return x * (1 + self.random.uniform(-self.roundoff, self.roundoff, x.shape)) if self.roundoff else x

    def norm(self, layer: str, x: Floats, epsilon: float) -> Floats:
        return x / rms(x, epsilon) * self.weights[f"{layer}.weight"]

    def linear(self, layer: str, x: Floats) -> Floats:
        self.largest_activation = max(self.largest_activation, np.abs(x).max(initial=0))
        product = self.disturb(x) @ self.disturb(self.weights[f"{layer}.weight"]).T
        return self.disturb(product + self.weights.get(f"{layer}.bias", 0))

    def mlp(self, layer: str, x: Floats) -> Floats:
        gate = self.linear(f"{layer}.gate_proj", x)
        return self.linear(f"{layer}.down_proj", gate * sigmoid(gate) * self.linear(f"{layer}.up_proj", x))

    def mixture(self, layer: str, x: Floats) -> Floats:
        logits = x @ self.weights[f"{layer}.gate.weight"].T
        bias = self.weights.get(f"{layer}.gate.e_score_correction_bias")
        return self.routed(layer, x, router_of(self.config).route(logits, bias))

    def routed(self, layer: str, x: Floats, routing: Routing) -> Floats:
        self.margins = np.minimum(self.margins, routing.margin)
        total = self.mlp(f"{layer}.shared_experts", x) if self.config.get("n_shared_experts") else np.zeros_like(x)
        for expert in np.unique(routing.experts):
            rows, slots = np.nonzero(routing.experts == expert)
            results = routing.weights[rows, slots, None] * self.mlp(f"{layer}.experts.{expert}", x[rows])
            np.add.at(total, rows, results)
        return total

    def query(self, layer: str, x: Floats) -> Floats:
        if not self.config["q_lora_rank"]:
            return self.linear(f"{layer}.q_proj", x)
        return self.linear(f"{layer}.q_b_proj", self.query_latent(layer, x))

    def query_latent(self, layer: str, x: Floats) -> Floats:
        return self.norm(f"{layer}.q_a_layernorm", self.linear(f"{layer}.q_a_proj", x), self.inner_epsilon)

    def select(self, attention: str, x: Floats) -> sparse.Mask:
        config, layer = self.config, f"{attention}.indexer"
        frequencies, amplitude, _ = rope_settings(config)
        angles, rotary = np.outer(np.arange(len(x)), frequencies)[:, None], config["qk_rope_head_dim"]

        def turned(rows: Floats) -> Floats:
            heads = rows.reshape(len(x), -1, config["index_head_dim"])
            start = amplitude * rotate(heads[..., :rotary], angles, config["model_type"] == "glm_moe_dsa")
            return np.concatenate([start, heads[..., rotary:]], axis=-1)

        raw = self.linear(f"{layer}.wk", x)
        keys = self.norm(f"{layer}.k_norm", raw - raw.mean(axis=-1, keepdims=True), 1e-6)
        keys = turned(keys + self.weights[f"{layer}.k_norm.bias"])[:, 0]
        query = turned(self.linear(f"{layer}.wq_b", self.query_latent(attention, x)))
        weights = self.linear(f"{layer}.weights_proj", x)
        return sparse.select(query, weights, keys, sparse.visible(len(x)), config["index_topk"])

    def grouped_attention(self, layer: str, x: Floats, window: int) -> Floats:
        heads, width = self.config["num_attention_heads"], self.config["head_dim"]
        frequencies, amplitude, _ = rope_settings(self.config)
        query, key, value = (
            self.linear(f"{layer}.{part}_proj", x).reshape(len(x), -1, width).swapaxes(0, 1) for part in "qkv"
        )
        if self.config["model_type"].startswith("qwen3"):
            query = self.norm(f"{layer}.q_norm", query, self.config["rms_norm_eps"])
            key = self.norm(f"{layer}.k_norm", key, self.config["rms_norm_eps"])
        angles = np.outer(np.arange(len(x)), frequencies)
        query, key = (self.disturb(amplitude * rotate(part, angles, adjacent=False)) for part in (query, key))
        key, value = (np.repeat(part, heads // len(part), axis=0) for part in (key, value))
        scores = query @ key.swapaxes(1, 2) / math.sqrt(width)
        weights = self.disturb(sparse.attention_weights(scores, sparse.visible(len(x), window=window)))
        return self.linear(f"{layer}.o_proj", (weights @ value).swapaxes(0, 1).reshape(len(x), -1))

    def latent_attention(self, layer: str, x: Floats) -> Floats:
        rank, nope = self.config["kv_lora_rank"], self.config["qk_nope_head_dim"]
        frequencies, amplitude, score_factor = rope_settings(self.config)

        def by_head(rows: Floats) -> Floats:
            return rows.reshape(len(x), self.config["num_attention_heads"], -1).swapaxes(0, 1)

        def turned(rows: Floats) -> Floats:
            angles = np.outer(np.arange(len(x)), frequencies)
            adjacent = self.config.get("rope_interleave", self.config["model_type"] != "minicpm3")
            return self.disturb(amplitude * rotate(rows, angles, adjacent))

        query = by_head(self.query(layer, x))
        compressed = self.linear(f"{layer}.kv_a_proj_with_mqa", x)
        latent = self.norm(f"{layer}.kv_a_layernorm", compressed[:, :rank], self.inner_epsilon)
        expanded = by_head(self.linear(f"{layer}.kv_b_proj", latent))
        scores = query[..., :nope] @ expanded[..., :nope].swapaxes(1, 2)
        scores += turned(query[..., nope:]) @ turned(compressed[:, rank:]).T
        weights = self.disturb(
            sparse.attention_weights(scores * score_factor / math.sqrt(query.shape[-1]), self.selection)
        )
        return self.linear(f"{layer}.o_proj", (weights @ expanded[..., nope:]).swapaxes(0, 1).reshape(len(x), -1))
