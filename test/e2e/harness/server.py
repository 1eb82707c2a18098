"""Starts mlac-serve on a free port of this machine, and talks to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.devices import Artifact
from harness.texts import EOS, FILL, IDS, TURN, compile_with_text, encode, reciter
from harness.tools import BUILD, Argument, environment

SERVE = Path(os.environ.get("MLAC_SERVE", BUILD / "bin/mlac-serve"))
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
PATIENCE = 120  # seconds; it only turns a hang into a failure
PAGE_TOKENS = 64

Json = Any

os.environ.pop("MLAC_API_KEY", None)  # the user's own

# It takes hours, so it ends only when its client leaves.
ENDLESS = {"prompt": [5], "max_tokens": 160000, "ignore_eos": True, "temperature": 0}
SHORT = {"prompt": [5, 6, 7], "max_tokens": 4, "ignore_eos": True, "temperature": 0}

# What the reciter says after a prompt's last token.
SCRIPTS = [
    [*encode("1abE"), IDS["ND."], *encode("z"), EOS],
    [*encode("2\N{GRINNING FACE}!"), TURN, *encode("?"), EOS],
    [*encode(" Hi"), EOS],
    [*encode(FILL[2] + "mn"), EOS],
]


def compile_reciter(folder: Path) -> Artifact:
    return compile_with_text(reciter(SCRIPTS), folder)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the server never came to the expected state"
        time.sleep(0.005)


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str  # decoded strictly, so each test also checks that it is UTF-8

    @property
    def json(self) -> Json:
        return json.loads(self.text)

    def error(self, status: int) -> Json:
        """Checks that it is a refusal in OpenAI's format."""
        assert self.status == status, self.text
        assert self.headers["Content-Type"] == "application/json"
        assert set(self.json) == {"error"}
        assert set(self.json["error"]) == {"message", "type", "param", "code"}
        return self.json["error"]


def encode_request(path: str, body: Json = None, headers: Mapping[str, object] | None = None) -> bytes:
    """A GET where there is no body. Bytes are sent as they are."""
    content = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Host": "localhost", "Content-Length": len(content), **(headers or {})}
    lines = [f"{name}: {value}\r\n" for name, value in fields.items() if value is not None]
    return f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + content


class Connection:
    """A client that may send anything, and may stop or leave at any point."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.socket = socket.create_connection(address, PATIENCE)

    def send(self, data: bytes) -> "Connection":
        self.socket.sendall(data)
        return self

    def begin(self) -> http.client.HTTPResponse:
        response = http.client.HTTPResponse(self.socket)
        response.begin()
        return response

    def response(self) -> Response:
        with self.begin() as response:
            return Response(response.status, response.headers, response.read().decode())

    def events(self) -> Iterator[Json]:
        with self.begin() as response:
            assert response.status == 200, response.read()
            assert response.headers.get_content_type() == "text/event-stream"
            while (line := response.readline().decode()) != "data: [DONE]\n":
                assert line.startswith("data: "), f"the stream broke off with {line!r}"
                assert response.readline() == b"\n"
                yield json.loads(line.removeprefix("data: "))
            assert response.read() == b"\n"

    def rest(self) -> bytes:
        """All that arrives until the server closes the connection."""
        return b"".join(iter(lambda: self.socket.recv(1 << 16), b""))

    def close(self) -> None:
        # A response that is still being read would keep the socket open.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    address: tuple[str, int]
    log: Path

    @property
    def url(self) -> str:
        return f"http://{self.address[0]}:{self.address[1]}"

    def connect(self) -> Connection:
        return Connection(self.address)

    def start(self, body: Json, path: str = COMPLETIONS) -> Connection:
        return self.connect().send(encode_request(path, body))

    def ask(self, path: str, body: Json = None, headers: Mapping[str, object] | None = None) -> Response:
        with closing(self.connect()) as connection:
            return connection.send(encode_request(path, body, headers)).response()

    def answer(self, path: str, body: Json = None) -> Json:
        response = self.ask(path, body)
        assert response.status == 200, response.text
        return response.json

    def complete(self, **fields: Json) -> Json:
        """The first choice. With `messages`, it is a chat's."""
        return self.answer(CHAT if "messages" in fields else COMPLETIONS, fields)["choices"][0]

    def stream(self, **fields: Json) -> list[Json]:
        path = CHAT if "messages" in fields else COMPLETIONS
        with closing(self.start({**fields, "stream": True}, path)) as connection:
            return list(connection.events())

    def metrics(self) -> dict[str, float]:
        """Under names such as `steps_total` and `sequences_total:cancelled`."""
        samples = re.findall(r'^mlac_(\w+){model_name="[^"]*"(?:,\w+="(.*)")?} (.*)$', self.ask("/metrics").text, re.M)
        return {f"{name}:{label}" if label else name: float(value) for name, label, value in samples}

    def await_metrics(self, **wanted: float) -> None:
        wait_until(lambda: wanted.items() <= self.metrics().items())

    def await_idle(self) -> None:
        self.await_metrics(sequences_running=0, sequences_waiting=0, cache_pages_used=0)


@contextmanager
def serve(artifact: Artifact, *flags: Argument, status: int = 0) -> Iterator[Server]:
    """The server must end with `status`, which it does not after a sanitizer's report."""
    command = [str(word) for word in (SERVE, artifact.path, "--port", 0, "--threads", 1, *flags)]
    variables = environment(artifact.env)
    with (
        tempfile.NamedTemporaryFile("w") as log,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            assert process.stdout
            announced = re.fullmatch(r"listening on http://(.+):(\d+)\n", process.stdout.readline())
            assert announced, Path(log.name).read_text()
            yield Server(process, (announced[1], int(announced[2])), Path(log.name))
            process.terminate()
            assert process.wait(PATIENCE) == status, Path(log.name).read_text()
        finally:
            process.kill()
