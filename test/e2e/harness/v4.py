"""DeepSeek-V4 in float64, and checkpoints of it."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from harness import sparse
from harness.checkpoint import BF16, Checkpoint
from harness.models import YARN, Model, WeightDrawer
from harness.numbers import Floats
from harness.reference import Evaluation, rms, rotate, yarn_settings
from harness.routing import Router, sigmoid

FINE_RATIO = 4


class V4Evaluation(Evaluation):
    def forward(self, tokens: Sequence[int]) -> Floats:
        config = self.config
        self.tokens, self.epsilon = list(tokens), config["rms_norm_eps"]
        streams = np.repeat(self.weights["embed.weight"][self.tokens, None], config["hc_mult"], axis=1)
        for index in range(config["num_hidden_layers"]):
            for name, branch in (("attn", self.attention), ("ffn", self.experts)):
                layer = f"layers.{index}.{name}"
                weights = self.connection(f"layers.{index}.hc_{name}", streams)
                x = self.norm(f"{layer}_norm", sparse.join_streams(streams, *weights, config["hc_eps"]), self.epsilon)
                mixture = sparse.stream_mixture(*weights, config["hc_sinkhorn_iters"], config["hc_eps"])
                streams = sparse.mix_streams(streams, branch(layer, x, index), mixture)
        x = sparse.join_streams(streams, *self.connection("hc_head", streams), config["hc_eps"])
        return self.linear("head", self.norm("norm", x, self.epsilon))

    def connection(self, stem: str, streams: Floats) -> tuple[Floats, Floats, Floats]:
        joined = streams.reshape(len(streams), -1)
        logits = joined / rms(joined, self.epsilon) @ self.weights[f"{stem}_fn"].T
        return logits, self.weights[f"{stem}_scale"], self.weights[f"{stem}_base"]

    def turned(self, x: Floats, ratio: int, stride: int = 1) -> Floats:
        """Row i stands at position `stride * i`."""
        width, theta = self.config["qk_rope_head_dim"], self.config["compress_rope_theta" if ratio else "rope_theta"]
        frequencies = theta ** (-np.arange(0, width, 2) / width)
        if ratio:
            frequencies = yarn_settings(self.config["rope_scaling"], frequencies, theta)[0]
        angles = np.outer(stride * np.arange(len(x)), frequencies).astype(np.float64)
        end = rotate(x[..., -width:], angles[:, None] if x.ndim == 3 else angles, adjacent=True)
        return self.disturb(np.concatenate([x[..., :-width], end], axis=-1))

    def compressed(self, layer: str, x: Floats, width: int, ratio: int) -> Floats:
        values, gates = self.linear(f"{layer}.wkv", x), self.linear(f"{layer}.wgate", x)
        pooled = sparse.pool(values, gates, self.weights[f"{layer}.ape"], width)
        return self.turned(self.norm(f"{layer}.norm", pooled, self.epsilon), ratio, stride=ratio)

    def attention(self, layer: str, x: Floats, index: int) -> Floats:
        config = self.config
        ratio, width, groups = config["compress_ratios"][index], config["head_dim"], config["o_groups"]
        latent = self.norm(f"{layer}.q_norm", self.linear(f"{layer}.wq_a", x), self.epsilon)
        query = self.linear(f"{layer}.wq_b", latent).reshape(len(x), -1, width)
        query = self.turned(query / rms(query, self.epsilon), ratio)
        rows = self.turned(self.norm(f"{layer}.kv_norm", self.linear(f"{layer}.wkv", x), self.epsilon), ratio)
        seen = sparse.visible(len(x), window=config["sliding_window"])
        if ratio:
            far = sparse.visible(len(x), ratio)
            if ratio == FINE_RATIO:
                size, name = config["index_head_dim"], f"{layer}.indexer"
                asked = self.turned(self.linear(f"{name}.wq_b", latent).reshape(len(x), -1, size), ratio)
                keys = self.compressed(f"{name}.compressor", x, size, ratio)
                far = sparse.select(asked, self.linear(f"{name}.weights_proj", x), keys, far, config["index_topk"])
            rows, seen = (
                np.vstack([rows, self.compressed(f"{layer}.compressor", x, width, ratio)]),
                np.hstack([seen, far]),
            )
        scores = query.swapaxes(0, 1) @ rows.T / math.sqrt(width)
        attended = self.disturb(sparse.attention_weights(scores, seen, self.weights[f"{layer}.attn_sink"])) @ rows
        grouped = self.turned(attended.swapaxes(0, 1), ratio, stride=-1).reshape(len(x), groups, -1)
        matrices = self.disturb(self.weights[f"{layer}.wo_a.weight"]).reshape(groups, config["o_lora_rank"], -1)
        return self.linear(f"{layer}.wo_b", np.einsum("tgk,gnk->tgn", grouped, matrices).reshape(len(x), -1))

    def mlp(self, layer: str, x: Floats) -> Floats:
        limit = self.config["swiglu_limit"]
        gate, up = self.linear(f"{layer}.w1", x).clip(None, limit), self.linear(f"{layer}.w3", x).clip(-limit, limit)
        return self.linear(f"{layer}.w2", gate * sigmoid(gate) * up)

    def experts(self, layer: str, x: Floats, index: int) -> Floats:
        config, logits = self.config, x @ self.weights[f"{layer}.gate.weight"].T
        router = Router("sqrt_softplus", config["num_experts_per_tok"], 1, 1, config["routed_scaling_factor"], True)
        if index < config["num_hash_layers"]:
            return self.routed(layer, x, router.follow(logits, self.weights[f"{layer}.gate.tid2eid"][self.tokens]))
        return self.routed(layer, x, router.route(logits, self.weights[f"{layer}.gate.bias"]))


class V4Drawer(WeightDrawer):
    def draw(self) -> Checkpoint:
        config, streams = self.config, self.config["hc_mult"]
        self.checkpoint.add_matrix("embed", config["vocab_size"], self.hidden, BF16, np.sqrt(self.hidden))
        self.checkpoint.add_matrix("head", config["vocab_size"], self.hidden, BF16)
        self.norm("norm", self.hidden)
        self.connection("hc_head", streams, 1)
        for index in range(config["num_hidden_layers"]):
            for name in ("attn", "ffn"):
                self.connection(f"layers.{index}.hc_{name}", streams * (streams + 2), 3)
                self.norm(f"layers.{index}.{name}_norm", self.hidden)
            self.attention(f"layers.{index}.attn", config["compress_ratios"][index])
            self.experts(f"layers.{index}.ffn", index < config["num_hash_layers"])
        return self.checkpoint

    def noise(self, name: str, *shape: int, size: float = 1) -> None:
        self.checkpoint.add(name, self.random.normal(0, size, shape), "f32")

    def connection(self, stem: str, logits: int, scales: int) -> None:
        width = self.config["hc_mult"] * self.hidden
        self.noise(f"{stem}_fn", logits, width, size=1 / np.sqrt(width))
        self.noise(f"{stem}_scale", scales)
        self.noise(f"{stem}_base", logits, size=2)

    def compressor(self, layer: str, width: int, ratio: int) -> None:
        wide = 2 * width if ratio == FINE_RATIO else width
        for part in ("wkv", "wgate"):
            self.checkpoint.add_matrix(f"{layer}.{part}", wide, self.hidden, BF16)
        self.noise(f"{layer}.ape", ratio, wide)
        self.norm(f"{layer}.norm", width)

    def attention(self, layer: str, ratio: int) -> None:
        config = self.config
        heads, width, rank = config["num_attention_heads"], config["head_dim"], config["q_lora_rank"]
        joined = config["o_groups"] * config["o_lora_rank"]
        self.projection(f"{layer}.wq_a", rank, self.hidden)
        self.projection(f"{layer}.wq_b", heads * width, rank)
        self.projection(f"{layer}.wkv", width, self.hidden)
        self.projection(f"{layer}.wo_a", joined, heads * width // config["o_groups"])
        self.projection(f"{layer}.wo_b", self.hidden, joined)
        self.norm(f"{layer}.q_norm", rank)
        self.norm(f"{layer}.kv_norm", width)
        self.noise(f"{layer}.attn_sink", heads, size=2)
        if ratio:
            self.compressor(f"{layer}.compressor", width, ratio)
        if ratio == FINE_RATIO:
            self.index_queries(f"{layer}.indexer")
            self.compressor(f"{layer}.indexer.compressor", config["index_head_dim"], ratio)

    def experts(self, layer: str, is_hashed: bool) -> None:
        count, width = self.config["n_routed_experts"], self.config["moe_intermediate_size"]
        self.checkpoint.add_matrix(f"{layer}.gate", count, self.hidden, BF16)
        if is_hashed:  # a token may have an expert twice
            shape = (self.config["vocab_size"], self.config["num_experts_per_tok"])
            self.checkpoint.add_integers(f"{layer}.gate.tid2eid", self.random.integers(0, count, shape))
        else:
            self.noise(f"{layer}.gate.bias", count, size=0.1)
        for name in [*(f"experts.{expert}" for expert in range(count)), "shared_experts"]:
            self.projection(f"{layer}.{name}.w1", width, self.hidden)
            self.projection(f"{layer}.{name}.w3", width, self.hidden)
            self.projection(f"{layer}.{name}.w2", self.hidden, width)


class V4Model(Model):
    @cached_property
    def checkpoint(self) -> Checkpoint:
        return V4Drawer(self).draw()

    def evaluate(self, tokens: Sequence[int], roundoff: float = 0, seed: int = 0) -> Evaluation:
        return V4Evaluation(self.config, self.checkpoint.weights, tokens, roundoff, seed)


# No released model has three streams, or blocks of 24 tokens.
V4 = V4Model(
    "v4",
    {
        "model_type": "deepseek_v4",
        "torch_dtype": "bfloat16",
        "vocab_size": 160,
        "hidden_size": 64,
        "num_hidden_layers": 3,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-3,
        "hc_mult": 3,
        "hc_sinkhorn_iters": 4,
        "hc_eps": 1e-3,
        "num_attention_heads": 6,
        "head_dim": 32,
        "qk_rope_head_dim": 8,
        "q_lora_rank": 32,
        "o_groups": 3,
        "o_lora_rank": 32,
        "sliding_window": 10,
        "compress_ratios": [0, 4, 24, 0],
        "rope_theta": 100,
        "compress_rope_theta": 5000,
        "rope_scaling": YARN,
        "index_n_heads": 5,
        "index_head_dim": 16,
        "index_topk": 6,
        "n_routed_experts": 4,
        "n_shared_experts": 1,
        "num_experts_per_tok": 2,
        "num_hash_layers": 1,
        "moe_intermediate_size": 96,
        "routed_scaling_factor": 1.5,
        "swiglu_limit": 1.2,
    },
    lambda _: BF16,
    element="bf16",
)
