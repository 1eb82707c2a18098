#!/usr/bin/env python3
"""Compares `--draft auto` with `--draft none` on a trained chat model.

    mlac-compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.mlac
    bench/drafts.py smollm2.mlac

Edits ask for a small change to a quoted file, and free writing for a story or an essay. Both run greedily through
mlac-run, and count decoding only. The streams write freely at once through mlac-serve, and count the whole wait.
The two sources take turns, and each figure is a median.
"""

import argparse
import contextlib
import functools
import json
import shlex
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Case = dict[str, dict[str, float]]  # the figures of each source

SOURCES = ("none", "auto")
# Of the streams. A GPU's round is short, and its first few record the CUDA graphs of the batch's sizes.
WARM_UPS_AND_ROUNDS = {"cuda": (8, 20), "cpu": (1, 4)}
MOST_PROMPT_TOKENS = 256  # of free writing, with what a chat template adds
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


def in_turns(rounds: int) -> Iterator[str]:
    """Each source once in a round, and each first in every other one, so that a drift in speed favours neither."""
    for number in range(rounds):
        yield from reversed(SOURCES) if number % 2 else SOURCES


def run_alone(arguments: argparse.Namespace, prompts: list[str]) -> Case:
    """The rate over all prompts, with the median time of each."""
    case = {source: {"tokens": 0.0, "seconds": 0.0, "drafted": 0.0, "accepted": 0.0} for source in SOURCES}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stats.json")
        for prompt in prompts:
            command = [arguments.bin / "mlac-run", arguments.artifact, "--chat", "--prompt", prompt, "--stats", path]
            command += ["--temperature", 0, "--generate", arguments.generate, "--draft"]
            runs: dict[str, list[dict[str, float]]] = {source: [] for source in SOURCES}
            for source in in_turns(arguments.repeats):
                subprocess.run([*map(str, command), source], check=True, stdout=subprocess.DEVNULL)
                runs[source].append(json.loads(path.read_text()))
            for source, totals in case.items():
                rate = statistics.median(run["tokens_per_second"] for run in runs[source])
                totals["seconds"] += runs[source][0]["tokens"] / rate
                for name in ("tokens", "drafted", "accepted"):
                    totals[name] += runs[source][0][name]
    return {source: each | {"tokens_per_second": each["tokens"] / each["seconds"]} for source, each in case.items()}


@contextlib.contextmanager
def serving(arguments: argparse.Namespace, source: str) -> Iterator[str]:
    """Gives the address. The server takes only the memory that the streams need, since two run side by side."""
    command = [arguments.bin / "mlac-serve", arguments.artifact, "--port", "0", "--draft", source]
    command += ["--max-running", str(arguments.streams), "--context", str(MOST_PROMPT_TOKENS + arguments.generate)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            if not server.stdout or not (greeting := server.stdout.readline()):
                raise SystemExit(f"drafts.py: error: this did not start: {shlex.join(map(str, command))}")
            yield greeting.split()[-1]
        finally:
            server.terminate()


def write_freely(address: str, tokens: int, stream: int) -> int:
    message = {"role": "user", "content": FREE_WRITING[stream % len(FREE_WRITING)]}
    body = json.dumps({"messages": [message], "max_tokens": tokens, "temperature": 1, "seed": stream}).encode()
    request = urllib.request.Request(f"{address}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return int(json.load(reply)["usage"]["completion_tokens"])


def guesses_of(address: str) -> dict[str, float]:
    with urllib.request.urlopen(f"{address}/metrics") as reply:
        samples = {line.split("{")[0]: line.split()[-1] for line in reply.read().decode().splitlines()}
    return {name: float(samples[f"mlac_{name}_tokens_total"]) for name in ("drafted", "accepted")}


def run_streams(arguments: argparse.Namespace) -> Case:
    """The median rate of a round, and the guesses of an average one."""
    target = json.loads((arguments.artifact / "manifest.json").read_text())["target"]
    warm_ups, rounds = WARM_UPS_AND_ROUNDS[target]
    rates: dict[str, list[float]] = {source: [] for source in SOURCES}
    with contextlib.ExitStack() as stack:
        addresses = {source: stack.enter_context(serving(arguments, source)) for source in SOURCES}
        guesses_of(addresses["none"])  # urllib sets itself up in its first call, and would do so in every thread
        pool = stack.enter_context(ThreadPoolExecutor(arguments.streams))
        for source in in_turns(warm_ups + rounds):
            write = functools.partial(write_freely, addresses[source], arguments.generate)
            start = time.perf_counter()
            rates[source].append(sum(pool.map(write, range(arguments.streams))) / (time.perf_counter() - start))
        return {
            source: {name: count / (warm_ups + rounds) for name, count in guesses_of(address).items()}
            | {"tokens_per_second": statistics.median(rates[source][warm_ups:])}
            for source, address in addresses.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(__file__).parents[1] / "build/bin", help="mlac's tools")
    parser.add_argument("--generate", type=int, default=192, help="the most tokens in an answer")
    parser.add_argument("--streams", type=int, default=64, help="0 leaves that case out")
    parser.add_argument("--only-streams", action="store_true", help="leave the other cases out")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each prompt that is answered alone")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()

    alone = {} if arguments.only_streams else {"edits": EDITS, "free writing": FREE_WRITING}
    runs: dict[str, Callable[[], Case]] = {
        name: functools.partial(run_alone, arguments, prompts) for name, prompts in alone.items()
    }
    if arguments.streams:
        runs[f"{arguments.streams} streams"] = functools.partial(run_streams, arguments)
    figures = {}
    print(f"{'tokens a second':16}{'none':>9}{'auto':>9}{'ratio':>7}{'drafted':>9}{'accepted':>10}")
    for name, run in runs.items():
        case = figures[name] = run()
        plain, rate = (case[source]["tokens_per_second"] for source in SOURCES)
        drafted, accepted = case["auto"]["drafted"], case["auto"]["accepted"]
        print(f"{name:16}{plain:9.1f}{rate:9.1f}{rate / plain:7.2f}{drafted:9.0f}{accepted:10.0f}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
