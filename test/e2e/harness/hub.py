"""A model hub on loopback. Like the real one, it sends small files itself and redirects to a store for weights."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

NAME = "owner/model"


@dataclass(frozen=True)
class Request:
    server: str  # the address that it came to
    method: str
    path: str
    authorization: str | None
    first_byte: int

    def downloads(self, name: str) -> bool:
        """Whether it asks for a file's contents, where the hub would only redirect."""
        return self.method == "GET" and self.path.endswith("/" + name) and is_large(name) == ("/store/" in self.path)


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    pieces: Iterable[bytes] | None = None  # sent in place of the body, whose length is still announced


Tampering = Callable[[Request, Reply], Reply | None]


def is_large(name: str) -> bool:
    return name.endswith(".safetensors")


def checksum(name: str, contents: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(contents).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


def part_of(contents: bytes, first: int, headers: dict[str, str]) -> Reply:
    if first == 0:
        return Reply(200, headers, contents)
    if first >= len(contents):
        return Reply(416)
    extent = f"bytes {first}-{len(contents) - 1}/{len(contents)}"
    return Reply(206, {**headers, "Content-Range": extent}, contents[first:])


class Hub:
    def __init__(self) -> None:
        self.address = self.store = ""
        self.commits: dict[str, dict[str, bytes]] = {}
        self.branches: dict[str, str] = {}
        self.requests: list[Request] = []
        self.tamper: Tampering = lambda _request, _reply: None  # may change the reply, or return another

    def publish(self, files: dict[str, bytes], branch: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit

    def downloads(self, name: str) -> list[int]:
        """The first byte of each request for a file's contents."""
        return [request.first_byte for request in self.requests if request.downloads(name)]

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        reply = self.route(request)
        return self.tamper(request, reply) or reply

    def route(self, request: Request) -> Reply:
        if match := re.fullmatch("/store/([^/]+)/(.+)", request.path):
            return part_of(self.commits[match[1]][unquote(match[2])], request.first_byte, {"ETag": '"no-checksum"'})
        match = re.fullmatch(f"/{NAME}/resolve/([^/]+)/(.+)|/api/models/{NAME}/revision/([^/]+)", request.path)
        if not match:
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        revision = unquote(match[1] or match[3])
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if match[2]:
            return self.resolve(commit, unquote(match[2]), request.first_byte)
        listing = {"sha": commit, "siblings": [{"rfilename": name} for name in self.commits[commit]]}
        return Reply(200, body=json.dumps(listing).encode())

    def resolve(self, commit: str, name: str, first_byte: int) -> Reply:
        headers = {"X-Repo-Commit": commit}
        if (contents := self.commits[commit].get(name)) is None:
            return Reply(404, {**headers, "X-Error-Code": "EntryNotFound"})
        etag = f'"{checksum(name, contents)}"'
        if not is_large(name):
            return part_of(contents, first_byte, {**headers, "ETag": etag})
        location = f"{self.store}/store/{commit}/{quote(name)}"
        return Reply(302, {**headers, "Location": location, "X-Linked-Etag": etag, "X-Linked-Size": str(len(contents))})


@contextmanager
def listening(hub: Hub, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves `hub` at one more address."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self) -> None:
            first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
            path = urlsplit(self.path).path
            reply = hub.answer(Request(address, self.command, path, self.headers["Authorization"], first))
            with suppress(ConnectionError):  # a client may leave at any time
                self.send_response(reply.status)
                for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    for piece in [reply.body] if reply.pieces is None else reply.pieces:
                        self.wfile.write(piece)

        do_GET = do_HEAD = serve  # noqa: N815

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        address = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield address
        finally:
            server.shutdown()


@contextmanager
def running_hub() -> Iterator[Hub]:
    hub = Hub()
    with ExitStack() as servers:
        hub.address, hub.store = (servers.enter_context(listening(hub)) for _ in range(2))
        yield hub
