"""A small DeepSeek-V2, arranged to train in few, large kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Every linear meets the Marlin rule (N % 64 == 0, K % 128 == 0) but the dense layer's down_proj, whose K is 448.
VOCABULARY, CONTEXT, LAYERS, HIDDEN = 2560, 1024, 6, 256
HEADS, LATENT, NOPE, ROPE, VALUE = 4, 128, 64, 64, 64
DENSE_WIDTH, EXPERT_WIDTH, ROUTED_EXPERTS, CHOSEN_EXPERTS = 448, 128, 4, 2
GROUP = 64
EPSILON, ROPE_THETA, ROUTED_SCALE = 1e-6, 10000.0, 2.0
DROPOUT = 0.1
BEGIN, END = "<|begin|>", "<|end|>"
BEGIN_ID, END_ID = 0, 1


def quantise(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rounds `[N, K]` to 4 bits. Gives codes `[N, K / GROUP, GROUP]`, and each group's zero point and scale."""
    groups = weight.detach().unflatten(1, (-1, GROUP))
    low, high = groups.aminmax(dim=-1, keepdim=True)
    scales = ((high - low) / 15).clamp(min=1e-4).half().float()
    zeros = (-low / scales).round().clamp(0, 15)
    return ((groups / scales).round() + zeros).clamp(0, 15), zeros, scales


class Linear(nn.Module):
    """It computes with its weights rounded to 4 bits, and the gradient passes straight through them."""

    def __init__(self, inputs: int, outputs: int, spread: float = 0.02) -> None:
        super().__init__()
        self.weight = nn.Parameter(spread * torch.randn(outputs, inputs))

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.requires_grad:  # a frozen one comes from a checkpoint, and is rounded already
            return functional.linear(x, self.weight)
        codes, zeros, scales = quantise(self.weight)
        rounded = ((codes - zeros) * scales).flatten(1)
        return functional.linear(x, self.weight + (rounded - self.weight.detach()))


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """RoPE on adjacent pairs. `turns` holds the angles' cosines and sines on its last axis."""
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = turns.unbind(-1)
    return torch.stack([first * cos - second * sin, first * sin + second * cos], dim=-1).flatten(-2).to(x.dtype)


class LatentAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj = Linear(HIDDEN, HEADS * (NOPE + ROPE))
        self.kv_a_proj_with_mqa = Linear(HIDDEN, LATENT + ROPE)
        self.kv_a_layernorm = nn.RMSNorm(LATENT, EPSILON)
        self.kv_b_proj = Linear(LATENT, HEADS * (NOPE + VALUE))
        self.o_proj = Linear(HEADS * VALUE, HIDDEN, spread=0.006)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        q_nope, q_rope = self.q_proj(x).unflatten(-1, (HEADS, -1)).split([NOPE, ROPE], dim=-1)
        latent, k_rope = self.kv_a_proj_with_mqa(x).split([LATENT, ROPE], dim=-1)
        expanded = self.kv_b_proj(self.kv_a_layernorm(latent.float()))
        k_nope, value = expanded.unflatten(-1, (HEADS, -1)).split([NOPE, VALUE], dim=-1)
        query = torch.cat([q_nope, rotate(q_rope, turns)], dim=-1)
        key = torch.cat([k_nope, rotate(k_rope.unsqueeze(2), turns).expand(-1, -1, HEADS, -1)], dim=-1)
        value = functional.pad(value, (0, NOPE + ROPE - VALUE))  # flash attention wants the width of the keys
        attended = functional.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), is_causal=True
        )
        return self.o_proj(attended.transpose(1, 2)[..., :VALUE].flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_proj = Linear(HIDDEN, width)
        self.up_proj = Linear(HIDDEN, width)
        self.down_proj = Linear(width, HIDDEN, spread=0.006)

    def activate(self, x: Tensor) -> Tensor:
        return functional.silu(self.gate_proj(x)) * self.up_proj(x)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the loss that balances experts."""
        return self.down_proj(self.activate(x)), x.new_zeros(())


class Experts(Mlp):
    """The routed experts and then the shared one, side by side in one MLP. Those not chosen get a weight of 0."""

    def __init__(self) -> None:
        super().__init__((ROUTED_EXPERTS + 1) * EXPERT_WIDTH)
        self.gate = nn.Linear(HIDDEN, ROUTED_EXPERTS, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            scores = self.gate(x.float()).softmax(dim=-1)
        rivals_ahead = (scores.unsqueeze(-2) > scores.unsqueeze(-1)).sum(dim=-1)
        chosen = (rivals_ahead < CHOSEN_EXPERTS).float()
        weights = functional.pad(ROUTED_SCALE * scores * chosen, (0, 1), value=1.0)
        hidden = self.activate(x).unflatten(-1, (-1, EXPERT_WIDTH))
        output = self.down_proj((hidden * weights.to(hidden.dtype).unsqueeze(-1)).flatten(-2))
        return output, (chosen.mean(dim=(0, 1)) * scores.mean(dim=(0, 1))).sum() * (ROUTED_EXPERTS / CHOSEN_EXPERTS)


class Layer(nn.Module):
    def __init__(self, mlp: Mlp) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(HIDDEN, EPSILON)
        self.self_attn = LatentAttention()
        self.post_attention_layernorm = nn.RMSNorm(HIDDEN, EPSILON)
        self.mlp = mlp
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.dropout(self.self_attn(self.input_layernorm(x), turns))
        output, imbalance = self.mlp(self.post_attention_layernorm(x))
        return x + self.dropout(output), imbalance


class Draft(Layer):
    """DeepSeek-V3's draft layer. From the model's state at a token, and the next token, it gives the next state."""

    def __init__(self) -> None:
        super().__init__(Experts())
        self.enorm = nn.RMSNorm(HIDDEN, EPSILON)
        self.hnorm = nn.RMSNorm(HIDDEN, EPSILON)
        self.eh_proj = Linear(2 * HIDDEN, HIDDEN)
        self.shared_head = nn.ModuleDict({"norm": nn.RMSNorm(HIDDEN, EPSILON)})

    def next_states(self, states: Tensor, next_embeddings: Tensor, turns: Tensor) -> Tensor:
        x, _ = self(self.eh_proj(torch.cat([self.enorm(next_embeddings), self.hnorm(states)], dim=-1)), turns)
        return self.shared_head["norm"](x)


class Network(nn.Module):
    """Its parameters have a checkpoint's names, less the leading `model.`."""

    def __init__(self) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(VOCABULARY, HIDDEN)
        nn.init.normal_(self.embed_tokens.weight, std=0.04)
        self.layers = nn.ModuleList(Layer(Experts() if index else Mlp(DENSE_WIDTH)) for index in range(LAYERS))
        self.norm = nn.RMSNorm(HIDDEN, EPSILON)
        angles = torch.outer(torch.arange(CONTEXT), ROPE_THETA ** (-torch.arange(0, ROPE, 2) / ROPE)).unsqueeze(1)
        self.turns: Tensor
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()], dim=-1), persistent=False)

    def states(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """What the head reads of `[batch, length]` tokens, and the loss that balances the experts."""
        x = self.embed_tokens(tokens)
        imbalances = []
        for layer in self.layers:
            x, imbalance = layer(x, self.turns[: tokens.shape[1]])
            imbalances.append(imbalance)
        return self.norm(x), torch.stack(imbalances).sum()

    def head(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.embed_tokens.weight)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and that loss."""
        states, imbalance = self.states(tokens)
        return self.head(states), imbalance
