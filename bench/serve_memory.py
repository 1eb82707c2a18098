#!/usr/bin/env python3
"""Measures how much mlac-serve's peak memory grows under requests whose fields multiply each other.

Each case gets a new server. The artifact needs a tokenizer, 16,384 ids and a context of 8,192, and should be tiny.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
HOLD_SECONDS = 4
ENDLESS = {"max_tokens": 2000, "ignore_eos": True}
BIASED = {"prompt": [[5]] * 16, "n": 128, "logit_bias": dict.fromkeys(range(16384), 1), **ENDLESS}
LONG = list(range(6000))


@dataclass(frozen=True)
class Case:
    name: str
    body: dict[str, Any]
    copies: int = 1
    flags: tuple[str, ...] = ()
    is_read: bool = False  # otherwise its clients wait a while, and leave
    path: str = "/v1/completions"


CASES = [
    Case("a bias for 2,048 choices", BIASED),
    Case("the same, refused", BIASED, flags=("--max-waiting", "0")),
    Case("32 x 256 stop strings", {"prompt": [5], "n": 128, "stop": [f"{i:016}" for i in range(256)], **ENDLESS}, 32),
    Case("32 x 1,024 stop ids", {"prompt": [5], "n": 128, "stop_token_ids": [7] * 1024, **ENDLESS}, 32),
    Case("32 x a long prompt, penalised", {"prompt": LONG, "n": 128, "repetition_penalty": 1.1, **ENDLESS}, 32),
    Case("32 x a long prompt, scored", {"prompt": LONG, "n": 128, "echo": True, "logprobs": 0, **ENDLESS}, 32),
    Case("prompts' ids", {"prompt": [LONG] * 8, "n": 128, "max_tokens": 0, "return_token_ids": True}, is_read=True),
    Case("echoed text", {"prompt": [LONG] * 4, "n": 128, "max_tokens": 0, "echo": True}, is_read=True),
    Case(
        "echo, 0 logprobs", {"prompt": LONG[:500], "n": 128, "max_tokens": 0, "echo": True, "logprobs": 0}, is_read=True
    ),
    Case("20 logprobs", {"prompt": [5], "n": 128, **ENDLESS, "max_tokens": 200, "logprobs": 20}, is_read=True),
    Case(
        "a chat, 20 logprobs",
        {"messages": [{"role": "user", "content": "a"}], "n": 128, "logprobs": True, "top_logprobs": 20}
        | {**ENDLESS, "max_tokens": 100},
        is_read=True,
        path="/v1/chat/completions",
    ),
    Case(
        "32 x a schema",
        {"prompt": [5], "n": 128, "guided_json": {"type": "array", "minItems": 999}, "max_tokens": 999},
        32,
    ),
    Case(
        "32 x 64 tools, for one call",
        {"messages": [{"role": "user", "content": "a"}], "n": 128, "parallel_tool_calls": False, **ENDLESS}
        | {"tools": [{"type": "function", "function": {"name": f"f{i}"}} for i in range(64)]},
        32,
        path="/v1/chat/completions",
    ),
]


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[tuple[int, int]]:
    """The server's process id and port."""
    environment = {name: value for name, value in os.environ.items() if name != "MLAC_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            if not server.stdout or not (greeting := server.stdout.readline()):
                raise SystemExit("serve_memory.py: error: mlac-serve did not start")
            yield server.pid, int(greeting.rpartition(":")[2])
        finally:
            server.kill()


def peak_bytes(process: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


def send(port: int, path: str, body: dict[str, Any]) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", path, json.dumps(body))
    return connection


def measure(case: Case, command: list[str]) -> str:
    with serving([*command, *case.flags]) as (process, port):
        # The engine's scratch, logits and cache become resident as they are used, and are no request's doing.
        warming = {
            "prompt": [[token, *LONG[:254]] for token in range(32)],
            "max_tokens": 1,
            "echo": True,
            "logprobs": 0,
        }
        send(port, "/v1/completions", warming).getresponse().read()
        before = peak_bytes(process)
        connections = [send(port, case.path, case.body) for _ in range(case.copies)]
        if not case.is_read:
            time.sleep(HOLD_SECONDS)
            return f"adds {(peak_bytes(process) - before) / MIB:.0f} MiB"
        response = connections[0].getresponse()
        size = len(response.read())
        added = peak_bytes(process) - before
        return f"adds {added / MIB:.0f} MiB, {added / size:.1f} times its {size / MIB:.0f} MiB ({response.status})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin", help="the tools")
    arguments = parser.parse_args()
    command = [str(arguments.bin / "mlac-serve"), str(arguments.artifact), "--port", "0", "--threads", "1"]
    for case in CASES:
        print(f"{case.name}: {measure(case, [*command, '--cache-tokens', '8192'])}", flush=True)


if __name__ == "__main__":
    main()
