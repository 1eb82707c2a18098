#!/usr/bin/env python3
"""Estimates a sharded model's decode rate on one GPU, from the kernels of one rank.

    bench/one_rank.py CONFIG --tp 8

It compiles the config twice with random weights, with its dense layers and a few of the others, and times rank 0
without its collectives. The difference gives a layer's time, and that the whole model's. The collectives are not
measured: the table shows what each of several latencies would leave. mlac's tools must be on the path.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

FEW, MORE = 1, 3  # layers after the dense ones
ASSUMED_MICROSECONDS = (0, 10, 20, 40)


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(config: dict[str, object], layers: int, arguments: argparse.Namespace) -> tuple[list[float], int]:
    """A decode step's microseconds at each depth, and its number of collectives."""
    with tempfile.TemporaryDirectory() as folder:
        shortened, artifact = Path(folder, "shortened.json"), Path(folder, "artifact")
        shortened.write_text(json.dumps({**config, "num_hidden_layers": layers}))
        output_of("mlac-compile", shortened, "--tp", arguments.tp, "--random-weights", 7, "-o", artifact)
        launches = json.loads((artifact / "plan-0.json").read_text())["programs"][0]["launches"]
        bench = ("mlac-run", artifact, "--bench", "--one-rank", "--json", "--prompt-length", 0)
        results = [json.loads(output_of(*bench, "--depth", depth)) for depth in arguments.depths]
    times = [1e6 / result["decode_tokens_per_second"] for result in results]
    print(f"{layers} layers on {results[0]['device']}: {', '.join(f'{time:.1f}' for time in times)} us a step")
    return times, sum("collective" in launch for launch in launches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--tp", type=int, required=True)
    parser.add_argument("--depths", type=int, nargs="+", default=[0, 4096], help="cached tokens")
    arguments = parser.parse_args()
    config = json.loads(arguments.config.read_text())
    dense = config.get("first_k_dense_replace", 0)
    few_times, few_collectives = measure(config, dense + FEW, arguments)
    more_times, more_collectives = measure(config, dense + MORE, arguments)

    def of_whole_model(few: float, more: float) -> float:
        return float(few + (more - few) / (MORE - FEW) * (config["num_hidden_layers"] - dense - FEW))

    collectives = of_whole_model(few_collectives, more_collectives)
    print(f"\nEstimated tokens a second, if each of a step's {collectives:.0f} collectives takes:")
    print(f"{'depth':>8}{'kernels, us':>13}" + "".join(f"{latency:>5} us" for latency in ASSUMED_MICROSECONDS))
    for depth, few, more in zip(arguments.depths, few_times, more_times, strict=True):
        kernels = of_whole_model(few, more)
        rates = "".join(f"{1e6 / (kernels + collectives * latency):8.0f}" for latency in ASSUMED_MICROSECONDS)
        print(f"{depth:8}{kernels:13.0f}{rates}")


if __name__ == "__main__":
    main()
