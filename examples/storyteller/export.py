"""Writes a trained network as a Hugging Face checkpoint in AWQ's format."""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import network
import torch
from network import BEGIN, BEGIN_ID, END, END_ID
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

# The user opens a passage and the model finishes it. A system message is a passage that went before.
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message['content'] }}"
    "{% if message['role'] != 'user' %}{{ eos_token }}{% endif %}{% endfor %}"
)

SETTINGS = {
    "config.json": {
        "architectures": ["DeepseekV2ForCausalLM"],
        "model_type": "deepseek_v2",
        "torch_dtype": "float16",
        "quantization_config": {
            "quant_method": "awq",
            "version": "gemm",
            "bits": 4,
            "group_size": network.GROUP,
            "zero_point": True,
        },
        "vocab_size": network.VOCABULARY,
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "tie_word_embeddings": True,
        "max_position_embeddings": network.CONTEXT,
        "num_hidden_layers": network.LAYERS,
        "hidden_size": network.HIDDEN,
        "hidden_act": "silu",
        "rms_norm_eps": network.EPSILON,
        "num_attention_heads": network.HEADS,
        "num_key_value_heads": network.HEADS,
        "q_lora_rank": None,
        "kv_lora_rank": network.LATENT,
        "qk_nope_head_dim": network.NOPE,
        "qk_rope_head_dim": network.ROPE,
        "v_head_dim": network.VALUE,
        "rope_theta": network.ROPE_THETA,
        "first_k_dense_replace": 1,
        "intermediate_size": network.DENSE_WIDTH,
        "n_routed_experts": network.ROUTED_EXPERTS,
        "num_experts_per_tok": network.CHOSEN_EXPERTS,
        "n_shared_experts": 1,
        "moe_intermediate_size": network.EXPERT_WIDTH,
        "topk_method": "greedy",
        "norm_topk_prob": False,
        "routed_scaling_factor": network.ROUTED_SCALE,
    },
    "generation_config.json": {
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "do_sample": True,
        "temperature": 0.7,
        "top_p": 0.9,
    },
    "tokenizer_config.json": {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": BEGIN,
        "eos_token": END,
        "add_bos_token": True,
        "model_max_length": network.CONTEXT,
        "chat_template": CHAT_TEMPLATE,
    },
}


AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack(nibbles: Tensor) -> Tensor:
    """`[N, K]` as int32 `[K, N / 8]`, in AWQ's order of columns."""
    ordered = nibbles.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].to(torch.uint8)
    return (ordered[..., 0::2] | ordered[..., 1::2] << 4).flatten(1).contiguous().view(torch.int32)


def unpack(words: Tensor) -> Tensor:
    nibbles = words.unsqueeze(-1) >> 4 * torch.tensor(AWQ_ORDER).argsort() & 15
    return nibbles.flatten(1).T


def linears_of(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Each linear's name and weight, with the experts taken apart."""
    experts = [*(f"experts.{index}" for index in range(network.ROUTED_EXPERTS)), "shared_experts"]
    for name, module in model.named_modules():
        if not isinstance(module, network.Linear):
            continue
        owner, _, projection = name.rpartition(".")
        if isinstance(model.get_submodule(owner), network.Experts):
            slices = module.weight.split(network.EXPERT_WIDTH, dim=1 if projection == "down_proj" else 0)
            for expert, weight in zip(experts, slices, strict=True):
                yield f"{owner}.{expert}.{projection}", weight
        else:
            yield name, module.weight


def tensors_of(model: nn.Module, prefix: str) -> dict[str, Tensor]:
    tensors = {
        f"{prefix}.{name}.weight": module.weight.detach().half()
        for name, module in model.named_modules()
        if hasattr(module, "weight") and not isinstance(module, network.Linear)
    }
    for name, weight in linears_of(model):
        codes, zeros, scales = network.quantise(weight)
        tensors[f"{prefix}.{name}.qweight"] = pack(codes.flatten(1))
        tensors[f"{prefix}.{name}.qzeros"] = pack(zeros.flatten(1))
        tensors[f"{prefix}.{name}.scales"] = scales.flatten(1).T.half().contiguous()
    return tensors


def frozen_network(tensors: dict[str, Tensor]) -> network.Network:
    """The network that a checkpoint's tensors hold."""
    model = network.Network()
    model.requires_grad_(False).eval()
    model.load_state_dict({name.removeprefix("model."): each for name, each in tensors.items()}, strict=False)
    for name, weight in linears_of(model):
        codes, zeros = (unpack(tensors[f"model.{name}.{part}"]) for part in ("qweight", "qzeros"))
        groups = codes.unflatten(1, (-1, network.GROUP)) - zeros.unsqueeze(-1)
        weight.copy_((groups * tensors[f"model.{name}.scales"].T.float().unsqueeze(-1)).flatten(1))
    return model


def write_checkpoint(model: network.Network, tokenizer: Path, folder: Path) -> None:
    save_file(tensors_of(model, "model"), folder / "model.safetensors", metadata={"format": "pt"})
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    for name, settings in SETTINGS.items():
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="the file that train.py wrote")
    parser.add_argument("tokenizer", type=Path, help="the tokenizer.json that prepare.py wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the checkpoint's folder")
    arguments = parser.parse_args()
    model = network.Network()
    model.load_state_dict(load_file(arguments.weights))
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_checkpoint(model, arguments.tokenizer, arguments.output)


if __name__ == "__main__":
    main()
