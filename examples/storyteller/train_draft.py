"""Adds a draft layer to the storyteller's checkpoint. The model stays frozen, and teaches it on its own tales."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from export import frozen_network, tensors_of
from network import BEGIN_ID, HIDDEN, LAYERS, Draft, Network
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

WINDOW, WINDOWS_IN_TALE, BATCH, HELD_OUT = 256, 4, 2, 16
PEAK_RATE, WARM_UP, WEIGHT_DECAY = 3e-3, 0.05, 0.1
# A guess is the draft's likeliest token, so it learns from a distribution that is sharper than the model's own.
TALE_TEMPERATURE, TEACHER_TEMPERATURE = 0.7, 0.6


def tell_tales(artifact: Path, count: int) -> Tensor:
    """Windows of the model's own text, each after the token that starts a passage."""
    with tempfile.NamedTemporaryFile("w") as prompt:
        print(BEGIN_ID, file=prompt, flush=True)
        command = f"--generate {WINDOWS_IN_TALE * (WINDOW - 1)} --ignore-eos --temperature {TALE_TEMPERATURE}".split()
        command = ["mlac-run", str(artifact), "--tokens", prompt.name, "--draft", "none", "--threads", "1", *command]
        tales = [subprocess.check_output([*command, "--seed", str(seed)], text=True) for seed in range(count)]
    tokens = torch.tensor([int(token) for tale in tales for token in tale.split(",")])
    return functional.pad(tokens.view(-1, WINDOW - 1), (1, 0), value=BEGIN_ID)


def start_from(model: Network) -> Draft:
    """The model's last layer, on a blend of the two inputs."""
    draft = Draft()
    draft.eval()  # without dropout
    draft.load_state_dict(model.layers[-1].state_dict(), strict=False)
    draft.shared_head["norm"].load_state_dict(model.norm.state_dict())
    with torch.no_grad():
        draft.eh_proj.weight += 0.1 * torch.eye(HIDDEN).repeat(1, 2)
    return draft


def both_logits(model: Network, draft: Draft, windows: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """The draft's and the model's, for the same tokens."""
    guessed = draft.next_states(states[:, :-1], model.embed_tokens(windows[:, 1:]), model.turns[: WINDOW - 1])
    return model.head(guessed).flatten(0, 1), model.head(states[:, 1:]).flatten(0, 1)


def train(model: Network, draft: Draft, windows: Tensor, states: Tensor, seconds: float) -> int:
    """Returns the number of steps."""
    optimiser = torch.optim.AdamW(draft.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    start, steps = time.process_time(), 0
    while (progress := (time.process_time() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = PEAK_RATE * min(progress / WARM_UP, 1 - progress)
        batch = torch.randint(len(windows), (BATCH,))
        guessed, taught = both_logits(model, draft, windows[batch], states[batch])
        functional.cross_entropy(guessed, (taught / TEACHER_TEMPERATURE).softmax(dim=-1)).backward()
        torch.nn.utils.clip_grad_norm_(draft.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        steps += 1
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the folder that export.py wrote, which gains the layer")
    parser.add_argument("artifact", type=Path, help="that checkpoint, compiled for mlac-run")
    parser.add_argument("--tales", type=int, default=75, help="of about 1,000 tokens each")
    parser.add_argument("--seconds", type=float, default=130, help="of one core, for the training itself")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # a sharp softmax is full of them, and they are slow

    weights_file, config_file = arguments.checkpoint / "model.safetensors", arguments.checkpoint / "config.json"
    tensors = {name: each.clone() for name, each in load_file(weights_file).items()}
    model = frozen_network(tensors)
    windows = tell_tales(arguments.artifact, arguments.tales)
    states = torch.cat([model.states(some)[0] for some in windows.split(4)])
    draft = start_from(model)
    steps = train(model, draft, windows[HELD_OUT:], states[HELD_OUT:], arguments.seconds)
    with torch.no_grad():
        guessed, taught = both_logits(model, draft, windows[:HELD_OUT], states[:HELD_OUT])
    agreement = (guessed.argmax(dim=-1) == taught.argmax(dim=-1)).float().mean()
    print(f"{steps:,} steps on {windows.numel():,} tokens; it guesses {agreement:.1%} of the held-out likeliest tokens")

    save_file(tensors | tensors_of(draft, f"model.layers.{LAYERS}"), weights_file, metadata={"format": "pt"})
    config = json.loads(config_file.read_text()) | {"num_nextn_predict_layers": 1}
    config_file.write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    main()
