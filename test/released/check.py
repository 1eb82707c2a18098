#!/usr/bin/env python3
"""Checks that the tools still take what mlac 0.1 stored in FOLDER, and leave it unchanged.

FOLDER has these, and the checkpoint has `expected/tokens.txt` and `expected/logits.npy`:

    storyteller-cpu       the example model, which must go on with its story
    v2-lite-awq-cpu-tp2   the checkpoint on two ranks, which must give its logits
    v2-lite-awq-sm_90     the same on a GPU. Without one that runs it, it must open
    tuning-sm_90.json     which must apply to DeepSeek-V2-Lite AWQ with no warning
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

V2_LITE_CONFIG = Path(__file__).resolve().parents[2] / "examples/deepseek-v2-lite-awq.json"
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2")
# A row's error is its RMS difference from the expected row, over that row's deviation. These bound four rows in five,
# and every row.
CPU_LIMITS, GPU_LIMITS = (0.04, 0.1), (0.02, 0.04)
LACKS_THE_GPU = ("none can be used", "was built for sm_90, and the")


class CheckError(Exception):
    pass


def call(*command: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise CheckError(f"status {result.returncode}: {result.stderr.strip()}")
    return result


@dataclass(frozen=True)
class Checker:
    tools: Path
    expected: Path
    scratch: Path
    needs_gpu: bool

    def story(self, artifact: Path) -> str:
        flags = ("--prompt", "Once upon a time", "--generate", "8", "--temperature", "0")
        story = call(self.tools / "mlac-run", artifact, *flags).stdout
        if story != " there was a man who had three sons\n":
            raise CheckError(f"the story goes on with {story!r}")
        return story.strip()

    def logits(self, artifact: Path, limits: tuple[float, float], *launcher: str) -> str:
        wanted, output = np.load(self.expected / "logits.npy"), self.scratch / "logits.npy"
        command: list[str | Path] = [self.tools / "mlac-run", artifact, "--tokens", self.expected / "tokens.txt"]
        worst = 0.0
        for prefill, batch in ((len(wanted), 1), (len(wanted) // 2, 1), (len(wanted) // 2, 5)):
            call(*launcher, *command, "--logits", output, "--prefill", str(prefill), "--batch", str(batch))
            errors = np.sqrt(np.mean((np.load(output) - wanted) ** 2, axis=1)) / wanted.std(axis=1)
            if not (np.quantile(errors, 0.8) <= limits[0] and errors.max() <= limits[1]):
                raise CheckError(f"with --prefill {prefill} --batch {batch}, a row has an error of {errors.max():.3f}")
            worst = max(worst, float(errors.max()))
        return f"the largest error of a row is {worst:.4f}"

    def sharded(self, artifact: Path) -> str:
        return self.logits(artifact, CPU_LIMITS, *MPIRUN)

    def cuda(self, artifact: Path) -> str:
        try:
            return self.logits(artifact, GPU_LIMITS)
        except CheckError as error:
            if self.needs_gpu or not any(cause in str(error) for cause in LACKS_THE_GPU):
                raise
        return "it opens, and was NOT RUN for want of an sm_90 GPU"

    def tuning(self, file: Path) -> str:
        def plan_with(tuning: str | Path) -> tuple[set[str], list[str]]:
            """The warnings, of which the model has some of its own, and the kernels."""
            flags = ("--target", "cuda", "--arch", "sm_90", "--tuning", tuning, "--stop-after", "plan-memory")
            result = call(self.tools / "mlac-compile", V2_LITE_CONFIG, *flags)
            warnings = {line for line in result.stderr.splitlines() if "warning" in line}
            return warnings, [line for line in result.stdout.splitlines() if "plan.kernel" in line]

        (warnings, kernels), (own_warnings, default_kernels) = plan_with(file), plan_with("none")
        if warnings - own_warnings:
            raise CheckError(" ".join(warnings - own_warnings))
        if kernels == default_kernels:
            raise CheckError("it changes no kernel")
        return f"it applies to {', '.join(json.loads(file.read_text())['sites'])}"


def digests_of(folder: Path) -> dict[Path, bytes]:
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--bin", type=Path, required=True, metavar="DIR", help="the folder of the tools")
    parser.add_argument("--checkpoint", type=Path, help="default: FOLDER/../../checkpoints/v2-lite-awq")
    parser.add_argument("--require-gpu", action="store_true", help="fail if the CUDA artifact cannot run here")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    checkpoint = arguments.checkpoint or folder.parent.parent / "checkpoints/v2-lite-awq"

    before = digests_of(folder)
    problems = 0
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(arguments.bin.resolve(), checkpoint / "expected", Path(scratch), arguments.require_gpu)
        checks: dict[str, Callable[[Path], str]] = {
            "storyteller-cpu": checker.story,
            "v2-lite-awq-cpu-tp2": checker.sharded,
            "v2-lite-awq-sm_90": checker.cuda,
            "tuning-sm_90.json": checker.tuning,
        }
        for name in sorted({*checks, *(path.name for path in folder.glob("*"))}):
            try:
                if name not in checks:
                    raise CheckError("there is no check for it")
                print(f"ok      {name}: {checks[name](folder / name)}")
            except (CheckError, OSError) as error:
                print(f"FAILED  {name}: {error}")
                problems += 1
    if digests_of(folder) != before:
        print(f"FAILED  {folder} has changed")
        problems += 1
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
