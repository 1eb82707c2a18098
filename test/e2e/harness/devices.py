"""The places where an artifact runs: the CPU, an emulated GPU and a real one."""

import ctypes
import functools
import json
import os
import platform
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from harness.numbers import BFLOAT16_ROUNDOFF, BYTE_ROUNDOFF, FLOAT32_ROUNDOFF, Floats, Integers
from harness.tools import BUILD, COMPILE, ROOT, RUN, RUN_STEPS, Argument, Environment, Result, attempt, succeed

EMULATOR = BUILD / "test/emulator"
EMULATED_KERNELS = "kernels.so"
EMULATED_DRIVER: Environment = {"LD_LIBRARY_PATH": f"{EMULATOR}:{os.environ.get('LD_LIBRARY_PATH', EMULATOR)}"}

# Without this, ccache passes over a source that has only just been written.
FRESH_SOURCES: Environment = {"CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}

# For each step, the tokens that it appends to each sequence.
TokenSteps = Sequence[dict[int, list[int]]]


# What each needs of the processor. AMX itself can be emulated.
CPU_ARCHITECTURES = {
    "generic": None,
    "avx2": "avx2",
    "avx512": "avx512vl",
    "avx512vnni": "avx512_vnni",
    "amx": "avx512_vnni",
}


def cpu_has(feature: str) -> bool:
    return platform.machine() == "x86_64" and feature in Path("/proc/cpuinfo").read_text().split()


def require_cpu_architecture(arch: str, monkeypatch: pytest.MonkeyPatch) -> None:
    if (feature := CPU_ARCHITECTURES[arch]) and not cpu_has(feature):
        pytest.skip(f"needs a CPU with {feature}")
    if arch == "amx" and not cpu_has("amx_tile"):
        monkeypatch.setenv("LD_PRELOAD", str(EMULATOR / "libmlac-fake-amx.so"))


@functools.cache
def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


@functools.cache
def has_nvrtc(arch: str) -> bool:
    """Asks the compiler, which looks for NVRTC before it finds that this module has nothing to compile."""
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "empty.mlir")
        empty.write_text("module {}")
        return "needs NVRTC" not in attempt(COMPILE, empty, "--arch", arch, "-o", Path(folder, "artifact")).stderr


def require_nvrtc(arch: str = "sm_80") -> None:
    if not has_nvrtc(arch):
        pytest.skip("needs NVRTC")


@dataclass(frozen=True)
class Artifact:
    path: Path
    env: Environment = field(default_factory=dict)

    def with_env(self, **variables: Argument) -> "Artifact":
        return replace(self, env={**self.env, **variables})

    def run(self, *arguments: Argument) -> Result:
        return succeed(RUN, self.path, *arguments, env=self.env)

    def token_file(self, tokens: Sequence[int]) -> Path:
        path = self.path.with_suffix(".tokens")
        path.write_text(",".join(map(str, tokens)))
        return path

    def logits(self, tokens: Sequence[int], *flags: Argument) -> Floats:
        output = self.path.with_suffix(".npy")
        self.run("--tokens", self.token_file(tokens), "--logits", output, *flags)
        return read_logits(output)

    def generate(self, prompt: Sequence[int], count: int, *flags: Argument) -> list[int]:
        printed = self.run("--tokens", self.token_file(prompt), "--generate", count, *flags).stdout
        return [int(word) for word in printed.strip().split(",") if word]

    def run_steps(self, steps: TokenSteps, shuffle_pages: bool) -> tuple[Floats, Integers]:
        """Each token's logits and greedy choice, in the order of the steps."""
        chunks = [[{"sequence": sequence, "tokens": tokens} for sequence, tokens in step.items()] for step in steps]
        return self.run_chunks(chunks, shuffle_pages)

    def run_chunks(self, chunks: Sequence[object], shuffle_pages: bool = False) -> tuple[Floats, Integers]:
        """The same for steps as RunSteps.cpp reads them, where a chunk may have a `draw`."""
        job, output = self.path.with_suffix(".json"), self.path.with_suffix(".npy")
        job.write_text(json.dumps({"shuffle_pages": shuffle_pages, "steps": chunks}))
        choices = succeed(RUN_STEPS, self.path, job, output, env=self.env).stdout
        return read_logits(output), np.array(choices.split(), dtype=np.int64)


def read_logits(path: Path) -> Floats:
    logits = np.load(path)
    assert logits.dtype == np.float32
    path.unlink()
    return np.array(logits, dtype=np.float64)


def compile_for_emulator(sources: Path, optimise: bool) -> None:
    """Compiles the kernels that --dump-ir wrote to `sources` for the host, as one unit that parses the headers once."""
    unit, library = sources / "kernels.cpp", sources / EMULATED_KERNELS
    unit.write_text("".join(f'#line 1 "{each.name}"\n{each.read_text()}' for each in sorted(sources.glob("*.cu"))))
    compiler = shlex.split(os.environ.get("CXX", "clang++-22"))
    # The emulator's ptx.cuh comes first, and so stands in for the real one.
    includes = [f"-I{folder}" for folder in (ROOT, ROOT / "test/emulator", ROOT / "codegen/cuda/kernels")]
    flags = ["-std=c++20", "-O1" if optimise else "-O0", "-w", "-fPIC", "-fno-strict-aliasing", *includes]
    # ccache's key has the source's path, so that must not name this run's folder.
    succeed("env", "--chdir", sources, "ccache", *compiler, *flags, "-c", unit.name, env=FRESH_SOURCES)
    succeed(*compiler, "-shared", unit.with_suffix(".o"), "-o", library, f"-L{EMULATOR}", "-lmlac-emulator")


@dataclass(frozen=True)
class Device:
    name: str
    flags: tuple[str, ...]
    roundoff: float  # the relative error of each operand and result
    emulated_capability: int = 0

    @property
    def is_cuda(self) -> bool:
        return "cuda" in self.flags

    def require(self) -> None:
        if self is GPU and not has_gpu():
            pytest.skip("needs a GPU")
        if self.is_cuda:
            require_nvrtc()

    def compile(self, model: Path, output: Path, *flags: Argument, runs_long: bool = False) -> Artifact:
        """Optimising the emulated kernels takes four times as long, and pays only where the artifact `runs_long`."""
        command = (COMPILE, model, "-o", output, *self.flags, *flags)
        if self.emulated_capability:
            sources = output.with_suffix(".sources")
            succeed(*command, "--dump-ir", sources)
            compile_for_emulator(sources, runs_long)
        else:
            succeed(*command)
        return self.artifact_at(output)

    def artifact_at(self, path: Path) -> Artifact:
        """What `compile` has made with this output."""
        if not self.emulated_capability:
            return Artifact(path)
        return Artifact(path, EMULATED_DRIVER).with_env(
            EMULATED_KERNELS=path.with_suffix(".sources") / EMULATED_KERNELS,
            EMULATED_CAPABILITY=self.emulated_capability,
        )


# A float32 result has been through several roundings, such as those of an exponential or of a sum's terms.
CPU = Device("cpu", ("--target", "cpu", "--precision", "exact"), 16 * FLOAT32_ROUNDOFF)
CPU_FAST = Device("cpu_fast", ("--target", "cpu", "--precision", "fast"), BYTE_ROUNDOFF)
EMULATED = Device("emulated", ("--target", "cuda", "--arch", "sm_80"), BFLOAT16_ROUNDOFF, 80)
EMULATED_HOPPER = Device("emulated_hopper", ("--target", "cuda", "--arch", "sm_90"), BFLOAT16_ROUNDOFF, 90)
GPU = Device("gpu", ("--target", "cuda"), BFLOAT16_ROUNDOFF)
