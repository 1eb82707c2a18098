"""Trains the storyteller on the tokens that prepare.py wrote, for a given time."""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from network import BEGIN_ID, CONTEXT, END_ID, Network
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

PEAK_RATE, WEIGHT_DECAY, BALANCE_WEIGHT = 3e-3, 0.3, 0.003
# As shares of the time.
WARM_UP, DECAY_FROM, EVALUATE_EVERY = 0.06, 0.3, 0.1


class Corpus:
    """Tokens on the device, read in windows that start with a passage."""

    def __init__(self, tokens: Tensor, device: str) -> None:
        starts = (tokens[: -CONTEXT - 1] == END_ID).nonzero() + 1
        if len(starts) == 0:
            raise SystemExit("train.py: there is too little text; prepare a megabyte or more")
        self.tokens, self.starts = tokens.long().to(device), starts.to(device)
        self.offsets = torch.arange(CONTEXT, device=device)

    def windows(self, starts: Tensor) -> Tensor:
        return functional.pad(self.tokens[starts + self.offsets], (1, 0), value=BEGIN_ID)

    def draw(self, count: int) -> Tensor:
        return self.windows(self.starts[torch.randint(len(self.starts), (count,), device=self.starts.device)])

    def spread(self, count: int) -> Tensor:
        return self.windows(self.starts[:: max(len(self.starts) // count, 1)][:count])


def losses_of(model: Network, windows: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy in nats a token, and the experts' imbalance."""
    # cuDNN's attention is left out, since it spends seconds compiling.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    in_16_bits = torch.autocast(windows.device.type, torch.bfloat16, enabled=windows.is_cuda, cache_enabled=False)
    with in_16_bits, sdpa_kernel(backends):
        logits, imbalance = model(windows[:, :-1])
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()), imbalance


def evaluate(model: Network, windows: Tensor) -> float:
    model.eval()
    with torch.no_grad():
        loss = float(losses_of(model, windows)[0])
    model.train()
    return loss


def make_step(model: Network, corpus: Corpus, batch: int, rate: Tensor) -> Callable[[], Tensor]:
    """One update, at the learning rate that `rate` holds by then. It returns the loss."""
    matrices = [weight for weight in model.parameters() if weight.dim() > 1]
    norms = [weight for weight in model.parameters() if weight.dim() == 1]
    groups = [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": norms, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True, capturable=rate.is_cuda)

    def step() -> Tensor:
        loss, imbalance = losses_of(model, corpus.draw(batch))
        (loss + BALANCE_WEIGHT * imbalance).backward()
        torch.nn.utils.clip_grad_norm_(matrices + norms, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def as_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The kernels are so short that launching them one by one would take most of the time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # whatever is allocated on first use must exist before the capture
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="gets the weights that do best when tested")
    parser.add_argument("--seconds", type=float, default=40, help="the schedule follows the clock, not the steps")
    parser.add_argument("--batch", type=int, default=16, help=f"windows of {CONTEXT} tokens in a step")
    parser.add_argument("--eager", action="store_true", help="do without a CUDA graph")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    tokens = load_file(arguments.tokens)
    corpus = Corpus(tokens["training"], device)
    held_out = Corpus(tokens["held_out"], device).spread(2 * arguments.batch)
    model, rate = Network().to(device), torch.zeros((), device=device)
    print(f"{len(corpus.tokens):,} tokens; {sum(weight.numel() for weight in model.parameters()):,} parameters")
    step = make_step(model, corpus, arguments.batch, rate)
    if device == "cuda" and not arguments.eager:
        step = as_graph(step)

    loss, best = float(step()), evaluate(model, held_out)  # these load kernels, which would use up the warm-up
    start, steps, progress = time.monotonic(), 0, 0.0
    seconds = max(deadline - start, 1)
    while progress < 1:
        pause = min(progress + EVALUATE_EVERY, 1)
        while (progress := (time.monotonic() - start) / seconds) < pause:
            rate.fill_(PEAK_RATE * min(progress / WARM_UP, 1, (1 - progress) / (1 - DECAY_FROM)))
            loss = float(step())
            steps += 1
        tested = evaluate(model, held_out)
        print(f"{progress * seconds:5.1f} s {steps:6} steps  loss {loss:.3f}  held out {tested:.3f}")
        if not math.isfinite(tested):
            raise SystemExit("train.py: the training has diverged")
        if tested < best:
            best = tested
            save_file({name: weight.half().cpu() for name, weight in model.state_dict().items()}, arguments.output)
    print(f"{steps * arguments.batch * CONTEXT:,} tokens seen; held-out perplexity {math.exp(best):.2f}")


if __name__ == "__main__":
    main()
