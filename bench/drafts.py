#!/usr/bin/env python3
"""Compares `--draft auto` with `--draft none` on a trained chat model.

    mlac-compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.mlac
    bench/drafts.py smollm2.mlac

Edits ask for a small change to a quoted file, and free writing for a story or an essay. Both run greedily through
mlac-run, and count decoding only. The streams write freely at once through mlac-serve, and count the whole wait.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = ("none", "auto")
PYTHON = '''def read_scores(path):
    """Returns each player's total from a file of names and points."""
    totals = {}
    with open(path) as lines:
        for line in lines:
            name, points = line.strip().split(",")
            totals[name] = totals.get(name, 0) + int(points)
    return totals


def print_ranking(totals):
    ranking = sorted(totals.items(), key=lambda entry: -entry[1])
    for place, (name, points) in enumerate(ranking, start=1):
        print(f"{place}. {name}: {points}")
'''
JAVASCRIPT = """async function loadOrders(customer) {
  const response = await fetch(`/api/customers/${customer.id}/orders`);
  if (!response.ok) {
    throw new Error("The orders could not be loaded");
  }
  const orders = await response.json();
  return orders.filter((order) => order.status !== "cancelled").sort((a, b) => b.date - a.date);
}
"""
SETTINGS = """{
  "name": "garden-planner",
  "version": "1.4.2",
  "server": {"host": "localhost", "port": 8080, "timeout_seconds": 30},
  "database": {"file": "plants.db", "backups": 7, "read_only": false},
  "features": ["calendar", "reminders", "weather", "sharing"]
}
"""
LETTER = """Dear neighbours,

The street party will take place on Saturday at four o'clock, in front of the old bakery. Please bring a chair, a plate
and something to share. The road will be closed from noon until midnight, so move your cars the evening before. If it
rains, we will meet in the school hall instead.
"""
EDITS = [
    f"{request} Reply with the whole file.\n\n```\n{file}```"
    for request, file in (
        ("Rename the variable `totals` to `sums` in this file.", PYTHON),
        ("Rename the function `loadOrders` to `fetchOrders` in this file.", JAVASCRIPT),
        ("Change the port to 9090 in this file.", SETTINGS),
        ("Replace Saturday with Sunday in this file.", LETTER),
    )
]
FREE_WRITING = [
    "Write a short story about a lighthouse keeper who finds a map.",
    "Explain why the seasons change.",
    "Describe a market in a city that you invent.",
    "What should somebody think about before getting a dog?",
]


def run_alone(arguments: argparse.Namespace, prompts: list[str], source: str) -> dict[str, float]:
    """The rate over all prompts, with the median time of each."""
    totals = {"tokens": 0.0, "seconds": 0.0, "drafted": 0.0, "accepted": 0.0}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stats.json")
        for prompt in prompts:
            command = [arguments.bin / "mlac-run", arguments.artifact, "--chat", "--prompt", prompt, "--stats", path]
            command += ["--temperature", 0, "--generate", arguments.generate, "--draft", source]
            runs = []
            for _ in range(arguments.repeats):
                subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
                runs.append(json.loads(path.read_text()))
            totals["seconds"] += runs[0]["tokens"] / statistics.median(run["tokens_per_second"] for run in runs)
            for name in ("tokens", "drafted", "accepted"):
                totals[name] += runs[0][name]
    return {**totals, "tokens_per_second": totals["tokens"] / totals["seconds"]}


def run_streams(arguments: argparse.Namespace, source: str) -> dict[str, float]:
    command = [arguments.bin / "mlac-serve", arguments.artifact, "--port", "0", "--draft", source]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        address = server.stdout.readline().split()[-1]

        def ask(stream: int) -> int:
            message = {"role": "user", "content": FREE_WRITING[stream % len(FREE_WRITING)]}
            body = {"messages": [message], "max_tokens": arguments.generate, "temperature": 1, "seed": stream}
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{address}/v1/chat/completions", json.dumps(body).encode(), headers)
            with urllib.request.urlopen(request) as reply:
                return int(json.load(reply)["usage"]["completion_tokens"])

        try:
            ask(0)  # urllib sets itself up in its first call, and would do so in every thread
            rates = []
            with ThreadPoolExecutor(arguments.streams) as pool:
                for _ in range(arguments.repeats):
                    start = time.perf_counter()
                    rates.append(sum(pool.map(ask, range(arguments.streams))) / (time.perf_counter() - start))
            with urllib.request.urlopen(f"{address}/metrics") as reply:
                samples = {line.split("{")[0]: line.split()[-1] for line in reply.read().decode().splitlines()}
        finally:
            server.terminate()
    counts = {name: float(samples[f"mlac_{name}_tokens_total"]) / len(rates) for name in ("drafted", "accepted")}
    return {**counts, "tokens_per_second": statistics.median(rates)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(__file__).parents[1] / "build/bin", help="mlac's tools")
    parser.add_argument("--generate", type=int, default=192, help="the most tokens in an answer")
    parser.add_argument("--streams", type=int, default=64, help="0 leaves that case out")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()

    figures = {
        name: {source: run_alone(arguments, prompts, source) for source in SOURCES}
        for name, prompts in (("edits", EDITS), ("free writing", FREE_WRITING))
    }
    if arguments.streams:
        figures[f"{arguments.streams} streams"] = {source: run_streams(arguments, source) for source in SOURCES}
    print(f"{'tokens a second':16}{'none':>9}{'auto':>9}{'ratio':>7}{'drafted':>9}{'accepted':>10}")
    for name, case in figures.items():
        plain, rate = (case[source]["tokens_per_second"] for source in SOURCES)
        drafted, accepted = case["auto"]["drafted"], case["auto"]["accepted"]
        print(f"{name:16}{plain:9.1f}{rate:9.1f}{rate / plain:7.2f}{drafted:9.0f}{accepted:10.0f}")
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
