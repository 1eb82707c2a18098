"""Runs a sharded artifact under mpirun."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.devices import EMULATOR, Artifact
from harness.server import SERVE, Server
from harness.tools import RUN, Argument, Result, environment, succeed


def mpirun(ranks: int, *options: Argument) -> tuple[Argument, ...]:
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    # The tests may have fewer cores than ranks.
    return ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *options, "-n", ranks)


# NCCL lets ranks share a GPU if it takes them for several hosts.
AS_OWN_HOST = ("sh", "-c", 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo exec "$@"', "sh")


@dataclass(frozen=True)
class Sharded(Artifact):
    ranks: int = 2

    @classmethod
    def of(cls, artifact: Artifact, ranks: int) -> "Sharded":
        nccl = {"MLAC_NCCL": EMULATOR / "libnccl.so.2"} if "EMULATED_KERNELS" in artifact.env else {}
        return cls(artifact.path, {**artifact.env, **nccl}, ranks)

    def run(self, *arguments: Argument) -> Result:
        return succeed(*mpirun(self.ranks), *AS_OWN_HOST, RUN, self.path, *arguments, env=self.env)


@dataclass(frozen=True)
class Job:
    server: Server  # its process is mpirun
    processes: list[int]  # by rank

    @property
    def log(self) -> str:
        return self.server.log.read_text()


def is_alive(process: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@contextmanager
def serve_sharded(artifact: Sharded, *options: Argument) -> Iterator[Job]:
    """The `options` are mpirun's."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        noting_process = ("sh", "-c", 'echo $$ > "$0/$OMPI_COMM_WORLD_RANK"; exec "$@"', folder)
        words = (*mpirun(artifact.ranks, *options), *noting_process, *AS_OWN_HOST, SERVE, artifact.path, "--port", 0)
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [str(word) for word in words],
                env=environment(artifact.env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as launcher,
        ):
            processes = []
            try:
                assert launcher.stdout
                announced = re.fullmatch(r"listening on http://(.+):(\d+)\n", launcher.stdout.readline())
                assert announced, log.read_text()
                processes = [int(Path(folder, str(rank)).read_text()) for rank in range(artifact.ranks)]
                yield Job(Server(launcher, (announced[1], int(announced[2])), log), processes)
            finally:
                for process in filter(is_alive, processes):
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
                launcher.terminate()
