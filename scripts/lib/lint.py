"""Hands each source file to the linters for its language. scripts/lint installs them, and calls this."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tidy import Tidy

ROOT = Path(__file__).resolve().parents[2]
DEVICE_ONLY = ROOT / "codegen/cuda/kernels/ptx.cuh"


def files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and not any((path / marker).exists() for marker in ("CMakeCache.txt", "pyvenv.cfg")):
        for entry in sorted(path.iterdir()):
            if entry.name == ".ci" or not entry.name.startswith((".", "__pycache__")):
                yield from files_under(entry)


def interpreter(path: Path) -> bytes:
    with path.open("rb") as file:
        line = file.readline(100)
    return line.strip() if line.startswith(b"#!") else b""


def is_python(path: Path) -> bool:
    is_lit_config = path.name in ("lit.cfg", "lit.local.cfg")
    return path.suffix == ".py" or is_lit_config or (not path.suffix and b"python" in interpreter(path))


def is_shell(path: Path) -> bool:
    return path.suffix == ".sh" or (not path.suffix and interpreter(path).endswith(b"sh"))


def needs_types(path: Path) -> bool:
    return not path.name.startswith(("test_", "conftest.", "lit."))


def passes(command: list[str | Path], paths: list[Path]) -> bool:
    names = [os.path.relpath(path, ROOT) for path in paths]
    return not paths or subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0


def is_tidy(paths: list[Path], build: Path, jobs: int) -> bool:
    # clang-tidy needs the flags of every file, the tests' too, and the generated and precompiled headers.
    built = subprocess.run([ROOT / "scripts/build", "--tests", "--jobs", str(jobs)], check=False)
    return built.returncode == 0 and Tidy(ROOT, build).run(paths, jobs)


def lint(files: list[Path], build: Path, jobs: int, fix: bool) -> list[str]:
    """The names of the linters that object."""
    cpp = [path for path in files if path.suffix in (".cpp", ".h", ".cuh")]
    host_cpp = [path for path in cpp if path != DEVICE_ONLY]
    python = [path for path in files if is_python(path)]
    ruff, mypy = build / "lint-venv/bin/ruff", build / "lint-venv/bin/mypy"
    results = {
        "clang-format": passes(["clang-format-22", *(["-i"] if fix else ["--dry-run", "--Werror"])], cpp),
        "ruff check": passes([ruff, "check", "--quiet", *(["--fix"] if fix else [])], python),
        "ruff format": passes([ruff, "format", "--quiet", *([] if fix else ["--diff"])], python),
        "mypy": passes([mypy, "--no-error-summary"], [path for path in python if needs_types(path)]),
        "shellcheck": passes(["shellcheck", "--external-sources"], [path for path in files if is_shell(path)]),
        "clang-tidy": not host_cpp or is_tidy(host_cpp, build, jobs),
    }
    return [name for name, passed in results.items() if not passed]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint")
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--fix", action="store_true")
    arguments = parser.parse_args()
    paths = [path.resolve() for path in arguments.paths]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not a file or folder of this project")

    files = sorted({file for path in paths for file in files_under(path)})
    failed = lint(files, arguments.build.resolve(), arguments.jobs, arguments.fix)
    print(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
