"""Takes apart the programs that the compiler makes for the ranges of token counts."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.tools import COMPILE, Argument, succeed

ARCH = re.compile(r'arch = "\w+"')
GRAPH = re.compile(r"^  model\.graph @(\S+) max_tokens (\d+) .*?^  }\n", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Program:
    name: str
    max_tokens: int
    text: str


class SplitModule:
    """A model's IR after split-programs."""

    def __init__(self, model: Path, flags: Sequence[Argument]) -> None:
        self.text = succeed(COMPILE, model, *flags, "--stop-after", "split-programs").stdout
        self.programs = [Program(each[1], int(each[2]), each[0]) for each in GRAPH.finditer(self.text)]
        assert self.programs, "split-programs left no graph"

    def with_only(self, kept: Program) -> str:
        """The module with one program, which then also takes the steps of the smaller ones."""
        return GRAPH.sub(lambda graph: graph[0] if graph[0] == kept.text else "", self.text)

    def programs_unlike(self, arch: str, scratch: Path) -> list[Program]:
        """The last program, and the others that would get another plan if the module were for `arch`."""

        def plan_of(text: str) -> str:
            (scratch / "lowering.mlir").write_text(text)
            return ARCH.sub("", succeed(COMPILE, scratch / "lowering.mlir", "--stop-after", "lower-to-plan").stdout)

        def differs(text: str) -> bool:
            return plan_of(text) != plan_of(ARCH.sub(f'arch = "{arch}"', text))

        return [program for program in self.programs[:-1] if differs(self.with_only(program))] + self.programs[-1:]


def set_piece_pages(path: Path, pages: int) -> None:
    """Lowers the module at `path`, and makes its loops take the cache in pieces of so many pages."""
    plan = succeed(COMPILE, path, "--stop-after", "lower-to-plan").stdout
    path.write_text(re.sub(r"(plan\.for_pieces\D*)\d+", rf"\g<1>{pages}", plan))


def sites_of(path: Path) -> dict[str, list[str]]:
    """The variants of each site of the module at `path`, which has not been lowered yet."""
    trial = path.with_suffix(".trial.mlir")
    trial.write_text(path.read_text().replace("module attributes {", "module attributes {plan.trial = 0, ", 1))
    plan = succeed(COMPILE, trial, "--stop-after", "lower-to-plan").stdout
    return {site: variants for site, _, variants in map(json.loads, re.findall(r"site = (\[.*?\]\])", plan))}


def write_tuning(path: Path, arch: str, variants: Mapping[str, str]) -> Path:
    sites = {site: {"variant": variant} for site, variant in variants.items()}
    path.write_text(json.dumps({"format": "mlac-tuning", "version": 1, "arch": arch, "sites": sites}))
    return path


def spread_variants(path: Path) -> Path:
    """A tuning file in which the sites of each kind take one variant after another, until all have been taken."""
    kinds: dict[tuple[bool, bool], dict[str, list[str]]] = {}
    for site, variants in sites_of(path).items():
        kinds.setdefault(("attention" in site, "experts" in site), {})[site] = variants
    chosen = {}
    for sites in kinds.values():
        for number, (site, variants) in enumerate(sites.items()):
            assert len(variants) <= len(sites), f"too few cases for the {len(variants)} variants of {site}"
            chosen[site] = variants[number % len(variants)]
    arch = re.findall(r'arch = "(\w+)"', path.read_text())[0]
    return write_tuning(path.with_suffix(".tuning.json"), arch, chosen)
