"""Finds and runs the programs under test."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("MLAC_BUILD", "build")
COMPILE = BUILD / "bin/mlac-compile"
OPT = BUILD / "bin/mlac-opt"
RUN = BUILD / "bin/mlac-run"
RUN_STEPS = BUILD / "test/run-steps"
# scripts/test installs NVRTC and some Python packages here.
TEST_VENV = BUILD / "test-venv"
# Apart from the user's own kernels, and shared by all checkouts and build folders.
KERNEL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mlac-test")
V2_LITE_CONFIG = ROOT / "examples/deepseek-v2-lite-awq.json"

Argument = str | int | Path
Environment = Mapping[str, Argument]
Result = subprocess.CompletedProcess[str]


def environment(changes: Environment | None = None) -> dict[str, str]:
    variables = {**os.environ, "MLAC_CACHE_DIR": KERNEL_CACHE, "VIRTUAL_ENV": TEST_VENV, **(changes or {})}
    return {name: str(value) for name, value in variables.items()}


def attempt(*command: Argument, env: Environment | None = None) -> Result:
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment(env), capture_output=True, text=True, errors="replace", check=False)


def expect_status(result: Result, status: int) -> Result:
    assert result.returncode == status, f"{' '.join(result.args)} ended with {result.returncode}:\n{result.stderr}"
    return result


def succeed(*command: Argument, env: Environment | None = None) -> Result:
    return expect_status(attempt(*command, env=env), 0)


def refuse(*command: Argument, env: Environment | None = None, status: int = 1) -> str:
    """Runs a command that must be refused, and returns its message."""
    result = expect_status(attempt(*command, env=env), status)
    assert result.stdout == "", f"a refusal printed results: {result.stdout}"
    return result.stderr[result.stderr.index("error: ") :]


def contents_of(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
