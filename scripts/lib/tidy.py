"""Runs clang-tidy on many files, and remembers which were clean so that a second run is quick."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG, CLANG_TIDY = "clang++-22", "clang-tidy-22"
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
FINDING_START = re.compile(r"^(?=\S.*:\d+:\d+: (?:error|warning): )", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A file to check, with its compiler flags and every project file that it reads."""

    path: Path
    flags: tuple[str, ...]
    inputs: frozenset[Path]


def parsing_flags(command: str) -> list[str]:
    """The flags that change how a file parses, and those that load the build's precompiled header."""
    flags = []
    words = iter(shlex.split(command))
    # Only the release of Clang that wrote a precompiled header can read it.
    is_same_release = Path(next(words)).name == CLANG
    for word in words:
        if word == "-isystem":
            flags.append(word + next(words))
        elif word == "-Xclang":
            pair = [word, next(words)]
            flags += pair if is_same_release else []
        elif word.startswith(("-I", "-D", "-U", "-std=", "-Wno-", "-m", "-O", "-fPI", "-pthread")):
            flags.append(word)
    return flags


class Tidy:
    def __init__(self, root: Path, build: Path) -> None:
        self.root = root
        self.build = build
        self.cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mlac-lint")
        # The lines after the first name the host's CPU.
        self.version = subprocess.check_output([CLANG_TIDY, "--version"], text=True).strip().splitlines()[0]
        commands = json.loads((build / "compile_commands.json").read_text())
        self.built_flags = {Path(entry["file"]).resolve(): parsing_flags(entry["command"]) for entry in commands}
        system = {flag for flags in self.built_flags.values() for flag in flags if flag.startswith("-isystem")}
        # The emulator's ptx.cuh comes first, so that the kernels parse as host code.
        folders = [root, root / "test/emulator", root / "codegen/cuda/kernels"]
        self.default_flags = ["-std=c++20", *(f"-I{folder}" for folder in folders), *sorted(system)]

    def run(self, paths: list[Path], jobs: int) -> bool:
        """Prints each finding once, however many files include its header, and says whether there was none."""
        self.cache.mkdir(parents=True, exist_ok=True)
        stale = [unit for unit in self.covering_units(paths) if not self.stamp(unit).exists()]
        print(f"clang-tidy: {len(stale)} files to check", flush=True)
        seen: set[str] = set()
        with ThreadPoolExecutor(jobs) as pool:
            for findings in pool.map(self.check, stale):
                for finding in findings:
                    headline = finding.partition("\n")[0]
                    if headline not in seen:
                        seen.add(headline)
                        print(finding, flush=True)
        return not seen

    def covering_units(self, paths: list[Path]) -> list[Unit]:
        """A .h file is checked along with the sources that include it, and alone only where there is none.

        A .cuh file is always checked alone, since the settings are those of the main file's folder.
        """
        units = [self.unit(path) for path in paths]
        covered = {path for unit in units if unit.path.suffix == ".cpp" for path in unit.inputs}
        return [unit for unit in units if unit.path.suffix != ".h" or unit.path not in covered]

    def unit(self, path: Path) -> Unit:
        flags = self.built_flags.get(path, self.default_flags)
        folders = [Path(match[1]) for flag in flags if (match := re.fullmatch(r"(?:-I|-isystem)(.+)", flag))]
        own_folders = [each for each in folders if each.is_relative_to(self.root) or each.is_relative_to(self.build)]
        inputs: set[Path] = set()
        pending = {path}
        while pending:
            inputs |= pending
            pending = {header for source in pending for header in included_by(source, own_folders)} - inputs
        return Unit(path, tuple(flags), frozenset(inputs))

    def stamp(self, unit: Unit) -> Path:
        """The file that exists once this exact input has passed. Every checkout of the project shares it."""
        folders = {folder for path in unit.inputs for folder in path.parents if folder.is_relative_to(self.root)}
        configs = [config for folder in folders if (config := folder / ".clang-tidy").exists()]
        files = sorted((self.relative(str(path)), text_of(path)) for path in [*unit.inputs, *configs])
        key = json.dumps([self.version, self.relative(shlex.join(command_for(unit))), files])
        return self.cache / hashlib.sha256(key.encode()).hexdigest()

    def check(self, unit: Unit) -> list[str]:
        stamp = self.stamp(unit)
        done = subprocess.run(command_for(unit), capture_output=True, text=True, errors="replace", check=False)
        if done.returncode == 0:
            if stamp == self.stamp(unit):  # else a file was edited meanwhile
                stamp.touch()
            return []
        findings = [text.rstrip() for text in FINDING_START.split(self.relative(done.stdout)) if text.strip()]
        return findings or [f"{self.relative(str(unit.path))}: {CLANG_TIDY} failed\n{done.stderr}"]

    def relative(self, text: str) -> str:
        return text.replace(str(self.build), "build").replace(f"{self.root}/", "").replace(str(self.root), ".")


def text_of(path: Path) -> str:
    return path.read_text(errors="replace")


def included_by(source: Path, folders: list[Path]) -> Iterator[Path]:
    """Ignores #if and the search order: naming a header too many only costs a needless check."""
    for name in INCLUDE.findall(text_of(source)):
        for folder in [source.parent, *folders]:
            if (folder / name).is_file():
                yield (folder / name).resolve()


def command_for(unit: Unit) -> list[str]:
    language = "c++" if unit.path.suffix == ".cpp" else "c++-header"
    return [CLANG_TIDY, "--quiet", str(unit.path), "--", "-x", language, "-Wall", "-Wextra", *unit.flags]
