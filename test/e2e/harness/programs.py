"""Takes apart the programs that the compiler makes for the ranges of token counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.tools import COMPILE, Argument, succeed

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

    def write(self, path: Path, kept: Program) -> Path:
        """Writes the module with only one program, which then also takes the steps of the others."""
        path.write_text(GRAPH.sub(lambda graph: graph[0] if graph[0] == kept.text else "", self.text))
        return path
