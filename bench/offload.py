#!/usr/bin/env python3
"""Times a model whose routed experts are offloaded, with random weights, and measures the memory of both devices.

    bench/offload.py examples/deepseek-v2-lite-awq.json --read-bandwidth 64.5
    bench/offload.py deepseek-v4-flash.json --layers 12 --shares fit --gpu-memory 19GiB

For each share of the experts on the GPU, it times decoding and a long prompt. bench/CpuLimits.cpp measures the host's
read bandwidth. mlac's tools and nvidia-smi must be on the path, and nothing else may use the GPU.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GIB = 2**30


@dataclass(frozen=True)
class Run:
    figures: dict[str, Any]  # of --bench
    host_bytes: int  # resident, at most
    gpu_bytes: int


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def used_gpu_bytes() -> int:
    return int(output_of("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits").split()[0]) << 20


def bench(artifact: Path, *flags: object) -> Run:
    command = ["mlac-run", str(artifact), "--bench", "--json", *map(str, flags)]
    idle = peak = used_gpu_bytes()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        # Asking takes a core from the experts for a moment, and so must be rare beside the timed runs.
        while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
            peak = max(peak, used_gpu_bytes())
            time.sleep(2)
        if ended[1] != 0:
            raise SystemExit(f"{' '.join(command)} has failed")
        return Run(json.loads(process.communicate()[0]), ended[2].ru_maxrss << 10, peak - idle)


def shortened(config: dict[str, Any], layers: int) -> dict[str, Any]:
    """A list with an entry for each layer is cut too."""
    whole = config["num_hidden_layers"]
    lists = {key: value[:layers] for key, value in config.items() if isinstance(value, list) and len(value) >= whole}
    return config | lists | {"num_hidden_layers": layers, "num_nextn_predict_layers": 0}


def print_row(run: Run, read_bandwidth: float | None) -> None:
    figures = run.figures
    rate, picks = figures["decode_tokens_per_second"], figures["expert_hits"] + figures["expert_misses"]
    tokens = picks / figures["picks_per_token"]
    step_bandwidth = figures["host_bytes"] / tokens * rate / 1e9
    print(
        f"{figures['gpu_experts']:7.2f}{rate:9.1f}{figures['prefill_tokens_per_second']:9.0f}"
        f"{figures['expert_hits'] / picks:7.0%}{figures['expert_swaps'] / tokens:7.2f}"
        f"{1e3 * figures['host_seconds'] / tokens:9.2f}{step_bandwidth:7.1f}"
        + (f"{step_bandwidth / read_bandwidth:7.0%}" if read_bandwidth else f"{'-':>7}")
        + f"{run.gpu_bytes / GIB:9.2f}{run.host_bytes / GIB:10.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--layers", type=int, help="keep only so many")
    parser.add_argument("--shares", nargs="+", default=["0", "0.5"], help="for --gpu-experts, or `fit`")
    parser.add_argument("--gpu-memory", help="for mlac-run")
    parser.add_argument("--read-bandwidth", type=float, help="the host's, in GB/s")
    parser.add_argument("--prompt-length", type=int, default=8192)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--artifact", type=Path, help="keep the artifact here, and use it if it is there")
    arguments = parser.parse_args()
    config = json.loads(arguments.config.read_text())

    with tempfile.TemporaryDirectory() as folder:
        artifact = arguments.artifact or Path(folder, "artifact")
        if not artifact.exists():
            path = Path(folder, "config.json")
            path.write_text(json.dumps(shortened(config, arguments.layers) if arguments.layers else config))
            output_of("mlac-compile", path, "--offload", "experts", "--random-weights", 7, "-o", artifact)
        plan = json.loads((artifact / "plan-0.json").read_text())
        offload = plan["offload"]
        print(f"Weights: {plan['weight_bytes'] / GIB:.2f} GiB, and {offload['weight_bytes'] / GIB:.2f} GiB offloaded")
        print("on GPU   decode   prompt   hits  swaps  host ms   GB/s  limit  GPU GiB  host GiB", flush=True)
        for share in arguments.shares:
            run = bench(
                artifact,
                *("--prompt-length", arguments.prompt_length, "--generate", arguments.generate),
                *("--repeats", arguments.repeats),
                *(() if share == "fit" else ("--gpu-experts", share)),
                *(("--gpu-memory", arguments.gpu_memory) if arguments.gpu_memory else ()),
            )
            run.figures["picks_per_token"] = sum(pool["picks"] * len(pool["layers"]) for pool in offload["pools"])
            print_row(run, arguments.read_bandwidth)
        print("Rates are in tokens/s. Swaps and the host's time are a token's, and its GB/s are over the whole step.")


if __name__ == "__main__":
    main()
