#!/usr/bin/env python3
"""Times a CPU artifact and ik_llama.cpp's llama-bench in turn, and prints the median of the rounds' ratios.

Build the target cpu-limits first. docs/performance.md describes the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    prompt: int = 0
    steps: int = 0
    depth: int = 0


CASES = {
    "prompt": Case("prompt of 512", prompt=512),
    "decode": Case("decode", steps=32),
    "depth": Case("decode at 4,096", steps=32, depth=4096),
}


def output_of(*command: object) -> Any:
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        sys.exit(f"{command[0]} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    # llama-bench may print a banner before its JSON.
    return json.JSONDecoder().raw_decode(
        done.stdout[min(at for mark in "[{" if (at := done.stdout.find(mark)) >= 0) :]
    )[0]


def run_mlac(case: Case, arguments: argparse.Namespace) -> tuple[float, float]:
    """The rate, and the bytes of weights that a decode step reads."""
    sizes = ["--prompt-length", case.prompt, "--generate", case.steps, "--depth", case.depth]
    figures = output_of(
        arguments.build / "bin/mlac-run",
        arguments.artifact,
        "--bench",
        "--json",
        "--repeats",
        1,
        "--threads",
        arguments.threads,
        *sizes,
    )
    return figures[f"{'prefill' if case.prompt else 'decode'}_tokens_per_second"], figures["weight_bytes_per_token"]


def run_peer(cases: list[Case], arguments: argparse.Namespace) -> list[float]:
    """All cases in one process, since it takes long to repack its weights."""
    sizes: list[object] = ["-p", max(case.prompt for case in cases)]
    sizes += ["-n", max(case.steps * (not case.depth) for case in cases)]
    sizes += [word for case in cases if case.depth for word in ("-gp", f"{case.depth},{case.steps}")]
    rows = output_of(
        arguments.peer, "-m", arguments.gguf, "-rtr", 1, "-t", arguments.threads, "-r", 1, "-o", "json", *sizes
    )
    rates = {(row["n_prompt"], row["n_gen"]): float(row["avg_ts"]) for row in rows}
    return [rates[case.prompt + case.depth, case.steps] for case in cases]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("peer", type=Path, help="the llama-bench of ik_llama.cpp")
    parser.add_argument("gguf", type=Path, help="the same model's shapes, for the peer")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--token-gop", type=float, default=4.5, help="a prompt token's operations; the default is V2-Lite's"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    cases = [CASES[name] for name in arguments.cases]
    rounds: dict[Case, list[tuple[float, float, float]]] = {case: [] for case in cases}
    for _ in range(arguments.rounds):
        peers = run_peer(cases, arguments)
        # A shared machine's limits move, so each round measures them.
        limits = output_of(arguments.build / "bench/cpu-limits", arguments.threads)
        print(
            f"Limits: {limits['read_gb_per_second']:.1f} GB/s, and {limits['int8_gop_per_second']:.0f} int8 GOP/s",
            flush=True,
        )
        for case, peer in zip(cases, peers, strict=True):
            rate, step_bytes = run_mlac(case, arguments)
            share = rate * (
                arguments.token_gop / limits["int8_gop_per_second"]
                if case.prompt
                else step_bytes / 1e9 / limits["read_gb_per_second"]
            )
            rounds[case].append((rate, peer, share))
            print(f"{case.name}: {rate:.1f} against {peer:.1f} tokens/s", file=sys.stderr, flush=True)
    for case, results in rounds.items():
        rate, peer, share = map(statistics.median, zip(*results, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs, _ in results)
        limit = "int8 rate" if case.prompt else "bandwidth, in weights"
        print(f"{case.name}: {rate:.1f} against {peer:.1f} tokens/s, {ratio:.2f} times; {share:.0%} of the {limit}")


if __name__ == "__main__":
    main()
