"""Runs many kernel cases in one graph, through each program that the compiler makes of it."""

import itertools
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.devices import EMULATED, EMULATED_HOPPER, Device
from harness.graph import Graph, Value
from harness.numbers import Floats, Integers, assert_close
from harness.parallel import map_in_parallel
from harness.programs import Program, SplitModule, set_piece_pages, spread_variants

Case = Callable[[Graph], Value]
# For each step, how many tokens it appends to each sequence.
Steps = Sequence[Mapping[int, int]]
# The steps for a program that takes up to so many tokens.
Schedule = Callable[[int], Steps]

# Grids follow the SM count: fewer SMs than there is work for, an odd number, and more than there is work for.
USUAL_SMS, OTHER_SMS = 5, (1, 132)
# The programs between the batches' and the longest prompts'. Only their matrix products have tiles of their own.
CHUNK_PROGRAMS = frozenset({"quarter_chunk", "half_chunk", "chunk"})
ALL_BUT_THE_LAST = CHUNK_PROGRAMS | {"token_early", "token", "pair", "handful", "few", "batch"}


def steps_of(*counts: int) -> Schedule:
    """One sequence, in steps of those of `counts` that the program takes."""
    return lambda max_tokens: [{0: count} for count in counts if count <= max_tokens]


def cut_to_fit(steps: Steps, max_tokens: int) -> Steps:
    fitting = []
    for step in steps:
        owners = [sequence for sequence, count in step.items() for _ in range(count)]
        fitting += [Counter(owners[first : first + max_tokens]) for first in range(0, len(owners), max_tokens)]
    return fitting


@dataclass(frozen=True)
class Run:
    label: str
    tokens: Integers
    logits: Floats
    choices: Integers


@dataclass(frozen=True)
class Outcome:
    expected: dict[str, tuple[slice, Value]]  # each case's columns of the logits
    runs: list[Run]

    def check(self, case: str) -> None:
        columns, value = self.expected[case]
        exact, deviation = value.exact.reshape(-1, value.width), np.sqrt(value.variance).reshape(-1, value.width)
        for run in self.runs:
            assert_close(run.logits[:, columns], exact[run.tokens], deviation[run.tokens], run.label)


@dataclass(frozen=True, eq=False)
class Suite:
    cases: Mapping[str, Case]
    schedule: Schedule
    length: int  # of the longest sequence
    noise_width: int = 8
    texts: int = 1  # sequence s follows text s % texts
    other_sms_schedule: Schedule | None = None
    shuffle_pages: bool = False
    runs_long: bool = True
    piece_pages: int = 0  # in place of the plan's own, which only very long contexts would fill
    left_out: frozenset[str] = frozenset()  # programs whose kernels the others, or another suite, cover
    spreads_variants: bool = False  # gives each case another of the tiles that tuning may choose
    cache_type: str = ""
    activations: str = ""  # each case must then round the inputs of its linears itself

    def run(self, device: Device, folder: Path) -> Outcome:
        graph = Graph(device.roundoff, self.texts, self.length, self.noise_width, self.cache_type)
        expected, first = {}, 0
        for name, case in self.cases.items():
            value = case(graph)
            value = graph.reshape(value, -1) if value.exact.ndim == 4 else value
            expected[name] = (slice(first, first + value.width), value)
            first += value.width
        (folder / "graph.mlir").write_text(graph.finish([value for _, value in expected.values()]))
        graph.checkpoint.write(folder)

        types = {"--cache-type": self.cache_type, "--activations": self.activations}
        module = SplitModule(folder / "graph.mlir", (*device.flags, *(f"{k}={v}" for k, v in types.items() if v)))
        programs = [each for each in module.programs[:-1] if each.name not in self.left_out] + module.programs[-1:]
        if self.spreads_variants:
            # Hopper has all of the portable variants but those for prompts, and some programs repeat others'.
            repeats = ("token_early", "quarter_chunk", "chunk")
            programs = programs[-1:] if device is EMULATED else [each for each in programs if each.name not in repeats]
        elif device is EMULATED_HOPPER and not self.activations:
            programs = [each for each in module.programs_unlike("sm_80", folder) if each in programs]
        runs = map_in_parallel(lambda program: list(self.run_program(device, module, program, folder)), programs)
        return Outcome(expected, list(itertools.chain(*runs)))

    def run_program(self, device: Device, module: SplitModule, program: Program, folder: Path) -> Iterator[Run]:
        source = folder / f"{program.name}.mlir"
        source.write_text(module.with_only(program))
        if self.piece_pages:
            set_piece_pages(source, self.piece_pages)
        flags: tuple[str | Path, ...]
        flags = ("--weights", folder, "--tuning", spread_variants(source) if self.spreads_variants else "none")
        artifact = device.compile(source, folder / program.name, *flags, runs_long=self.runs_long)
        schedules = {USUAL_SMS: self.schedule}
        if device.emulated_capability and self.other_sms_schedule:
            schedules |= dict.fromkeys(OTHER_SMS, self.other_sms_schedule)
        for sms, schedule in schedules.items():
            steps = self.token_steps(schedule(program.max_tokens))
            logits, choices = artifact.with_env(EMULATED_SMS=sms).run_steps(steps, self.shuffle_pages)
            tokens = np.array([token for step in steps for chunk in step.values() for token in chunk])
            yield Run(f"{source}, {sms} SMs" if device.emulated_capability else str(source), tokens, logits, choices)
        shutil.rmtree(artifact.path)

    def token_steps(self, steps: Steps) -> list[dict[int, list[int]]]:
        texts = np.arange(self.texts * self.length).reshape(self.texts, self.length)
        done: Counter[int] = Counter()
        result = []
        for step in steps:
            result.append({s: texts[s % self.texts, done[s] + np.arange(count)].tolist() for s, count in step.items()})
            done.update(step)
        return result
