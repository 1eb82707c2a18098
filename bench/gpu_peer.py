#!/usr/bin/env python3
"""Times a CUDA artifact and llama.cpp on the same GPU, prints a Markdown table, and writes the figures as JSON.

Each rate is a median, in tokens a second. bench/chart.py draws the JSON, and docs/performance.md describes the method.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STEPS = 128
# Every layer on the GPU, flash attention, and long prompts in pieces of 2,048: the best of the settings tried.
PEER_SETTINGS = ("-ngl", "999", "-fa", "1", "-ub", "2048")
# llama.cpp shares its context out among the sequences in multiples of this.
PEER_CONTEXT_GRAIN = 256

Record = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A prompt if it has one, or else decode steps of `batch` sequences that each have `depth` tokens cached."""

    name: str
    prompt: int = 0
    depth: int = 0
    batch: int = 1

    @property
    def steps(self) -> int:
        return 0 if self.prompt else STEPS


DECODES = (Case("decode"), *(Case(f"decode, {depth:,} cached tokens", depth=depth) for depth in (8192, 32768)))
BATCHES = tuple(Case(f"batch of {batch}", depth=1024, batch=batch) for batch in (16, 64))
PROMPTS = tuple(Case(f"prompt of {length:,}", prompt=length) for length in (512, 8192))


class MeasurementError(Exception):
    pass


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def capture(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        process = subprocess.run(words, capture_output=True, encoding="utf-8", errors="replace", check=False)
    except OSError as error:
        raise MeasurementError(f"cannot run {words[0]}: {error.strerror}") from error
    if process.returncode:
        last_lines = process.stderr.splitlines()[-20:]
        raise MeasurementError("\n".join([f"{words[0]} failed with status {process.returncode}", *last_lines]))
    return process.stdout


def records_from(*command: object) -> list[Record]:
    """All three programs print an object a line, and the peer's may print other lines too."""
    try:
        records = [json.loads(line) for line in capture(*command).splitlines() if line.startswith("{")]
    except json.JSONDecodeError as error:
        raise MeasurementError(f"{command[0]} printed a line that is not JSON: {error.doc[:200]}") from error
    if not records:
        raise MeasurementError(f"{command[0]} printed no results")
    return records


def median_rate(program: Path, case: Case, samples: Sequence[float]) -> float:
    if not samples or not all(sample > 0 for sample in samples):
        raise MeasurementError(f'{program} gave no rate for "{case.name}"')
    return statistics.median(samples)


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


class Peer:
    """llama.cpp. Cases of one kind share a process, to save loading the model for each."""

    def __init__(self, gguf: Path, repeats: int) -> None:
        self.flags = ("-m", gguf, *PEER_SETTINGS)
        self.repeats = repeats
        self.rates: dict[Case, float] = {}
        self.commit = self.card = ""

    def time_single(self, program: Path, cases: Sequence[Case]) -> None:
        """llama-bench runs every prompt at every depth, so prompts and decodes cannot share a call."""
        prompts = commas(sorted({case.prompt for case in cases}))
        depths = commas(sorted({case.depth for case in cases}))
        sizes = ("-p", prompts, "-n", cases[0].steps, "-d", depths)
        records = records_from(program, *self.flags, *sizes, "-r", self.repeats, "-o", "jsonl")
        self.commit, self.card = records[0]["build_commit"], records[0]["gpu_info"]
        samples = {(each["n_prompt"], each["n_gen"], each["n_depth"]): each["samples_ts"] for each in records}
        for case in cases:
            self.rates[case] = median_rate(program, case, samples.get((case.prompt, case.steps, case.depth), []))

    def time_batches(self, program: Path, cases: Sequence[Case]) -> None:
        """llama-batched-bench has no flag for repeats, but takes a batch size more than once."""
        depth = cases[0].depth
        context = -(-(depth + STEPS) // PEER_CONTEXT_GRAIN) * PEER_CONTEXT_GRAIN * max(case.batch for case in cases)
        batches = commas(case.batch for case in cases for _ in range(self.repeats))
        sizes = ("-c", context, "-npp", depth, "-ntg", STEPS, "-npl", batches)
        records = records_from(program, *self.flags, *sizes, "--output-format", "jsonl")
        for case in cases:
            samples = [each["speed_tg"] for each in records if each["pl"] == case.batch]
            self.rates[case] = median_rate(program, case, samples)


def time_mlac(program: Path, artifact: Path, case: Case, repeats: int) -> tuple[float, str]:
    """The rate, and the name of the device."""
    sizes = ("--prompt-length", case.prompt, "--generate", case.steps, "--depth", case.depth, "--batch", case.batch)
    record = records_from(program, artifact, "--bench", "--json", "--repeats", repeats, *sizes)[0]
    rate = record["prefill_tokens_per_second" if case.prompt else "decode_tokens_per_second"]
    return median_rate(program, case, [rate]), record["device"]


def measure(arguments: argparse.Namespace) -> Record:
    driver = capture("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").partition("\n")[0]
    batched = arguments.batched_bench or shutil.which(arguments.llama_bench.with_name("llama-batched-bench"))
    if not batched:
        note(f"No llama-batched-bench beside {arguments.llama_bench}, so the batches are left out. See --batched-bench")

    peer = Peer(arguments.gguf, arguments.repeats)
    results = []
    for cases in (DECODES, BATCHES, PROMPTS):
        if cases is not BATCHES:
            peer.time_single(arguments.llama_bench, cases)
        elif batched:
            peer.time_batches(Path(batched), cases)
        else:
            continue
        for case in cases:
            rate, card = time_mlac(arguments.mlac_run, arguments.artifact, case, arguments.repeats)
            if card != peer.card:
                raise MeasurementError(
                    f"mlac ran on {card}, and llama.cpp on {peer.card or 'no GPU'}. Both must be built for CUDA, and "
                    "see one GPU; CUDA_VISIBLE_DEVICES chooses it"
                )
            note(f"{case.name}: mlac {rate:,.0f}, llama.cpp {peer.rates[case]:,.0f}")
            results.append({"name": case.name, "mlac": round(rate, 1), "llama.cpp": round(peer.rates[case], 1)})
    return {
        "card": peer.card,
        "driver": driver,
        "peer_commit": peer.commit,
        "peer_settings": " ".join(PEER_SETTINGS),
        "repeats": arguments.repeats,
        "notes": [f"llama.cpp {peer.commit}, driver {driver}."],
        "cases": results,
    }


def table_of(figures: Record) -> str:
    lines = ["| Case | mlac, tokens/s | llama.cpp | Ratio |", "| --- | --- | --- | --- |"]
    for case in figures["cases"]:
        ours, theirs = case["mlac"], case["llama.cpp"]
        lines.append(f"| {case['name']} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |")
    method = "{card}, driver {driver}; llama.cpp {peer_commit} with `{peer_settings}`; medians of {repeats} runs."
    return "\n".join([*lines, "", method.format_map(figures)])


def path_that(holds: Callable[[Path], bool], fault: str) -> Callable[[str], Path]:
    """A wrong path should show at once, not after a minute of measuring."""

    def convert(text: str) -> Path:
        if not holds(Path(text)):
            raise argparse.ArgumentTypeError(f"{text} {fault}")
        return Path(text).absolute()

    return convert


def program_at(text: str) -> Path:
    if found := shutil.which(text) or shutil.which(f"./{text}"):
        return Path(found).absolute()
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parents[1] / "build/bin/mlac-run"
    new_file = path_that(lambda path: path.parent.is_dir() and not path.is_dir(), "is not a file in an existing folder")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=path_that(Path.is_dir, "is not a folder"))
    parser.add_argument("llama_bench", type=program_at, metavar="llama-bench")
    parser.add_argument("gguf", type=path_that(Path.is_file, "is not a file"), help="a model of the artifact's shapes")
    parser.add_argument("-o", "--output", type=new_file, metavar="JSON", help="where to write the figures")
    parser.add_argument("--batched-bench", type=program_at, help="llama-batched-bench (default: beside llama-bench)")
    parser.add_argument(
        "--mlac-run",
        type=program_at,
        default=str(built) if built.exists() else "mlac-run",
        help="default: the one in build/bin, or else in PATH",
    )
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each case (default: 3)")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    try:
        figures = measure(arguments)
        print(table_of(figures), flush=True)
        if arguments.output:
            arguments.output.write_text(json.dumps(figures, indent=2) + "\n")
    except KeyError as field:
        sys.exit(f"error: a result lacks the field {field}. llama.cpp may be too old")
    except (MeasurementError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
