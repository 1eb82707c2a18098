"""Someone who fetches models from a hub on loopback, and ways to make that go wrong."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.hub import NAME, Hub, Reply, Request, checksum
from harness.models import V2_LITE
from harness.tools import COMPILE, environment, refuse, succeed

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
PATIENCE = 60  # seconds, which only a failing test waits

Files = dict[str, bytes]


@dataclass
class User:
    """Most tests stop the compiler after its first pass, by when it has read every file's header."""

    hub: Hub
    folder: Path

    @property
    def cache(self) -> Path:
        return self.folder / "home/hub/models--owner--model"

    def snapshot(self, branch: str = "main") -> Path:
        return self.cache / "snapshots" / self.hub.branches[branch]

    def env(self, **changes: str | Path) -> dict[str, str | Path]:
        places = {"HF_HOME": self.folder / "home", "MLAC_CACHE_DIR": self.folder.with_name(self.folder.name + "-own")}
        return {**places, "HF_ENDPOINT": self.hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*", **changes}

    def command(self, *flags: str, name: str = NAME) -> list[str]:
        return [str(COMPILE), name, "--target", "cpu", "--stop-after", "absorb-mla", *flags]

    def fetch(self, *flags: str, name: str = NAME, **variables: str | Path) -> subprocess.CompletedProcess[str]:
        return succeed(*self.command(*flags, name=name), env=self.env(**variables))

    def refusal(self, *flags: str, name: str = NAME, **variables: str | Path) -> str:
        return refuse(*self.command(*flags, name=name), env=self.env(**variables))

    @contextmanager
    def fetching(self) -> Iterator[subprocess.Popen[str]]:
        streams: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(self.command(), env=environment(self.env()), **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def partial_blob(self, files: Files) -> Path:
        return self.cache / "blobs" / f"{checksum(WEIGHTS, files[WEIGHTS])}.incomplete"


def with_config(files: Files, **changes: object) -> Files:
    return {**files, "config.json": json.dumps({**V2_LITE.config, **changes}).encode()}


def on_weights(change: Callable[[Reply], Reply], times: int = 1) -> Callable[[Request, Reply], Reply | None]:
    """A tampering with the first downloads of the weights."""
    turns = iter(range(times))
    return lambda request, reply: (
        change(reply) if request.downloads(WEIGHTS) and next(turns, None) is not None else None
    )


def alter_in_place(path: Path) -> None:
    """Changes the last byte, and leaves the size and the time of modification."""
    before = path.stat()
    contents = path.read_bytes()
    path.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_until(process: subprocess.Popen[str], text: str) -> None:
    assert any(text in line for line in process.stderr or ()), f"it ended without saying {text}"
