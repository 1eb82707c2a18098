"""Which web pages mlac-serve answers, and how it frames requests."""

import json
import re
from contextlib import closing

import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.server import COMPLETIONS, SERVE, SHORT, encode_request, serve
from harness.tools import refuse

ALLOW_ORIGIN = "Access-Control-Allow-Origin"
BODY = json.dumps(SHORT).encode()
CHUNKS = b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)


@pytest.fixture(scope="module")
def model(compiled):
    return compiled(CPU, V2_LITE)


@pytest.fixture(scope="module")
def server(model):
    origins = ("--allow-origin", "HTTPS://Chat.Example:443/", "--allow-origin", "http://lab.example:3000")
    with serve(model, *origins, "--allow-host", "Box.Example", "--allow-host", "other.example:80") as running:
        yield running


def send(server, data):
    with closing(server.connect()) as connection:
        return connection.send(data).response()


def preflight(server, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    return send(server, encode_request(COMPLETIONS, None, {"Origin": origin, **asked}).replace(b"GET", b"OPTIONS", 1))


@pytest.mark.parametrize(
    "origin",
    [
        "https://stranger.example",
        "null",
        "",
        "http://localhost.stranger.example",
        "http://127.0.0.1.stranger.example",
        "http://localhost@stranger.example",
        "http://notlocalhost",
        "http://chat.example",
        "http://lab.example:3001",
        "http://box.example",
        "chrome-extension://abcdef",
    ],
)
def test_a_foreign_page_is_refused(server, origin):
    steps = server.metrics()["steps_total"]
    for response in (server.ask(COMPLETIONS, SHORT, {"Origin": origin}), preflight(server, origin)):
        assert "--allow-origin" in response.error(403)["message"]
        assert ALLOW_ORIGIN not in response.headers
    assert server.metrics()["steps_total"] == steps


@pytest.mark.parametrize(
    "origin",
    [
        "http://localhost:3000",
        "https://127.0.0.1",
        "http://[::1]:5173",
        "http://tauri.localhost",
        "vscode-webview://0a1b2c",
        "vscode-file://vscode-app",
        "app://obsidian.md",
        "tauri://localhost",
        "file://",
        "https://chat.example",
        "http://lab.example:3000",
    ],
)
def test_a_local_or_allowed_page_can_read_every_answer(server, origin):
    allowance = preflight(server, origin)
    assert allowance.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert "POST" in allowance.headers["Access-Control-Allow-Methods"]
    cases = [(SHORT, {}), ({**SHORT, "stream": True}, {}), ({}, {}), (b"", {"Content-Length": 2**40})]
    responses = [allowance, *(server.ask(COMPLETIONS, body, {"Origin": origin, **more}) for body, more in cases)]
    assert [response.status for response in responses] == [200, 200, 200, 400, 413]
    assert {response.headers[ALLOW_ORIGIN] for response in responses} == {origin}


def test_host_names(server):
    for host in (
        "localhost",
        "LOCALHOST.:80",
        "127.0.0.1:8000",
        "[::1]:1",
        "0.0.0.0",
        "box.example:9",
        "other.example",
    ):
        assert server.ask("/v1/models", None, {"Host": host}).status == 200, host
    for host in ("stranger.example:8000", "localhost.stranger.example", "127.0.0.1.stranger.example", "chat.example"):
        assert "--allow-host" in server.ask("/v1/models", None, {"Host": host}).error(403)["message"]
    for host in (None, "a b", "localhost:x", "user@localhost", "[::1", "localhost\r\nHost: localhost"):
        assert "Host" in server.ask("/v1/models", None, {"Host": host}).error(400)["message"]


def test_a_key_takes_the_place_of_both_checks(model):
    with serve(model, "--api-key", "sesame") as server:
        foreign = {"Host": "stranger.example", "Origin": "https://stranger.example"}
        response = server.ask(COMPLETIONS, SHORT, {**foreign, "Authorization": "Bearer sesame"})
        assert (response.status, response.headers[ALLOW_ORIGIN]) == (200, None)
        assert preflight(server, "http://localhost").status == 200
        response = server.ask(COMPLETIONS, SHORT, {"Origin": "http://localhost"})
        assert (response.status, response.headers[ALLOW_ORIGIN]) == (401, "http://localhost")


def test_a_star_allows_all(model):
    with serve(model, "--allow-origin", "*", "--allow-host", "*") as server:
        response = server.ask(COMPLETIONS, SHORT, {"Host": "stranger.example", "Origin": "null"})
        assert (response.status, response.headers[ALLOW_ORIGIN]) == (200, "null")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--allow-origin", "chat.example"),
        ("--allow-origin", "https://chat.example/page"),
        ("--allow-origin", "https://*.example"),
        ("--allow-host", "http://box.example"),
        ("--allow-host", ""),
    ],
)
def test_an_allowance_that_could_never_match(model, flag, value):
    assert flag in refuse(SERVE, model.path, "--port", 0, flag, value, status=2)


@pytest.mark.parametrize(
    ("version", "lines", "status"),
    [
        ("1.1", ["Transfer-Encoding: gzip"], 400),
        ("1.1", ["Transfer-Encoding: identity"], 400),
        ("1.1", ["Transfer-Encoding:"], 400),
        ("1.1", ["Transfer-Encoding: chunked, gzip"], 400),
        ("1.1", ["Transfer-Encoding: chunked, chunked"], 400),
        ("1.1", ["Transfer-Encoding: chunked; a"], 400),
        ("1.1", ["Transfer-Encoding: chunked", "Transfer-Encoding: gzip"], 400),
        ("1.1", ["Transfer-Encoding: gzip, chunked"], 501),
        ("1.1", ["Transfer-Encoding: gzip", "Transfer-Encoding: chunked"], 501),
        ("1.1", ["Transfer-Encoding: gzip", "Content-Length: 0"], 400),
        ("1.1", ["Transfer-Encoding: chunked", "Content-Length: 0"], 400),
        ("1.1", ["Content-Length: 0", "Transfer-Encoding: chunked"], 400),
        ("1.1", ["Content-Length: 0", "Content-Length: 5"], 400),
        ("1.1", ["Transfer-Encoding : chunked"], 400),
        ("1.0", ["Transfer-Encoding: chunked"], 400),
    ],
    ids=str,
)
def test_a_body_of_unclear_length_ends_the_connection(server, version, lines, status):
    head = "\r\n".join([f"GET /health HTTP/{version}", "Host: localhost", *lines, "", ""]).encode()
    for body in (CHUNKS, encode_request("/health")):
        with closing(server.connect()) as connection:
            assert re.findall(rb"HTTP/1.1 (\d+) \w", connection.send(head + body).rest()) == [b"%d" % status]


def test_chunks_with_a_trailer_and_a_line_break_between_requests(server):
    chunks = CHUNKS[:-2] + b"Checksum: none\r\n\r\n"
    first = encode_request(COMPLETIONS, chunks, {"Content-Length": None, "Transfer-Encoding": "Chunked"})
    with closing(server.connect()) as connection:
        connection.send(first + b"\r\n" + encode_request("/health", None, {"Connection": "close"}))
        assert re.findall(rb"HTTP/1.1 (\d+)", connection.rest()) == [b"200", b"200"]


@pytest.mark.parametrize(
    ("target", "host", "status"),
    [
        ("http://localhost:8000/v1/models?a=b", "localhost", 200),
        ("HTTP://127.0.0.1/health", "stranger.example", 200),
        ("http://stranger.example/health", "localhost", 403),
        ("http://localhost", "localhost", 200),
        ("http://localhost?/absent", "localhost", 200),
        ("http://localhost/absent", "localhost", 404),
        ("http://localhost/health", None, 400),
        ("http://user@localhost/health", "localhost", 400),
        ("http:///health", "localhost", 400),
        ("ftp://localhost/health", "localhost", 400),
        ("health", "localhost", 400),
        ("*", "localhost", 400),
    ],
)
def test_the_host_of_a_target_overrules_the_header(server, target, host, status):
    assert server.ask(target, None, {"Host": host}).status == status
