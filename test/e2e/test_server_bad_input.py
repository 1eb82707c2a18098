"""Requests that mlac-serve must refuse, and command lines with which it must not start."""

import json
import socket
from contextlib import closing

import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.server import CHAT, COMPLETIONS, SERVE, SHORT, encode_request, serve
from harness.texts import BABBLER, VOCABULARY, compile_with_text
from harness.tools import attempt, refuse

CONTEXT, MAX_BODY = 256, 1 << 20
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    artifact = compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler"))
    with serve(artifact, "--context", CONTEXT, "--max-body", MAX_BODY) as running:
        yield running


@pytest.fixture(autouse=True)
def others_carry_on(request):
    if "server" not in request.fixturenames:
        yield
        return
    server = request.getfixturevalue("server")
    wanted = server.complete(**SHORT)
    with closing(server.start(SHORT)) as bystander:
        yield
        assert bystander.response().json["choices"] == [wanted] == [server.complete(**SHORT)]


def brief(value):
    return ascii(value)[:40]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "a"} {}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": 1e999}', "not valid JSON"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": "\xed\xa0\x80"}', "UTF-8"),
        (rb'{"prompt": "\ud800"}', "surrogate"),
        (b'{"prompt": "a" /* b */}', "not valid JSON"),
        (b'{"prompt": "a"}\0b', "not valid JSON"),
        (b'["a"]', "must hold a JSON object"),
        (b'{"prompt": ' + b"[" * 100000, "nests deeper"),
    ],
    ids=brief,
)
def test_malformed_json(server, body, cause):
    for path in (COMPLETIONS, CHAT, "/tokenize", "/detokenize"):
        assert cause in server.ask(path, body).error(400)["message"]


WRONG_VALUES = {
    "model": [1],
    "prompt": [None, 1, {}, [], [[]], [1, "a"], ["a", 1], [1.5], [True], [[[1]]], [-1], [VOCABULARY], [2**32 + 1]],
    "max_tokens": ["1", -1, 1.5, 2**63, True],
    "max_completion_tokens": [-1],
    "n": [0, 129],
    "temperature": [-0.1, "0", 1e39],
    "top_p": [1.1],
    "top_k": [-2],
    "min_p": [2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "seed": [1.5, "1", 2**64],
    "stop": [1, [1], {"a": "b"}, ["a"] * 257, "a" * 4097],
    "stop_token_ids": [1, [-1], [VOCABULARY], [1] * 1025],
    "logit_bias": [[], {"-1": 1}, {str(VOCABULARY): 1}, {"a": 1}, {"": 1}, {"1x": 1}, {str(2**32 + 1): 1}],
    "logprobs": [-1, 21, "1"],
    "cache_salt": [1, "", "a" * 1025],
    "echo": ["true"],
    "stream": [1],
    "stream_options": [True],
    "tools": [1, [{"type": "function", "function": {"name": "f"}}]],
    "tool_choice": ["required", "any"],
    "response_format": ["json"],
    "guided_choice": [[], [1]],
    "guided_json": ["{", 1],
    "suffix": [1, "for a prompt of ids"],
}
UNSUPPORTED_VALUES = {
    "best_of": [2],
    "functions": [[{"name": "f"}]],
    "min_tokens": [1],
    "prompt_logprobs": [0],
    "use_beam_search": [True],
    "truncate_prompt_tokens": [2],
    "typical_p": [0.5],
    "samplers": [["top_k"]],
}


def each_value(table):
    return [(field, value) for field, values in table.items() for value in values]


@pytest.mark.parametrize(("field", "value"), each_value(WRONG_VALUES), ids=brief)
def test_a_wrong_value_is_refused_by_name(server, field, value):
    for stream in (False, True):
        error = server.ask(COMPLETIONS, {**SHORT, "stream": stream, field: value}).error(400)
        assert (error["param"], error["type"]) == (field, "invalid_request_error")
        assert f"`{field}`" in error["message"]


@pytest.mark.parametrize(("field", "value"), each_value(UNSUPPORTED_VALUES), ids=brief)
def test_an_unsupported_field_is_refused_by_name(server, field, value):
    for path, body in ((COMPLETIONS, SHORT), (CHAT, HELLO)):
        error = server.ask(path, {**body, field: value}).error(400)
        assert error["param"] == field
        assert "not supported" in error["message"]


def test_fields_that_change_nothing_are_accepted(server):
    neutral = {"best_of": 1, "response_format": {"type": "text"}, "tools": [], "tool_choice": "auto", "typical_p": 1.0}
    neutral |= {"reasoning_effort": "none"}
    neutral |= {"user": "a // b", "store": False, "suffix": "", "stop": [], "logit_bias": {}, "of_a_later_version": 1}
    nulls = dict.fromkeys([*WRONG_VALUES, *UNSUPPORTED_VALUES])
    assert server.complete(**SHORT, **neutral) == server.complete(**nulls | SHORT) == server.complete(**SHORT)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        (CHAT, {}, "messages"),
        (CHAT, {"messages": "Hello"}, "messages"),
        (CHAT, {"messages": ["Hello"]}, "messages[0]"),
        (CHAT, {"messages": [{"content": "a"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "usr", "content": "a"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "user", "content": 1}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        (CHAT, {"messages": [{"role": "assistant", "content": "a", "prefix": True}]}, "messages[0].prefix"),
        (CHAT, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0].tool_call_id"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].function"),
        (CHAT, {**HELLO, "guided_regex": "a", "guided_choice": ["a"]}, "guided_regex"),
        (CHAT, {**HELLO, "guided_regex": "(a"}, "guided_regex"),
        (CHAT, {**HELLO, "guided_regex": "a", "ignore_eos": True}, "ignore_eos"),
        (CHAT, {**HELLO, "echo": True}, "echo"),
        (CHAT, {**HELLO, "top_logprobs": 1}, "top_logprobs"),
        (CHAT, {**HELLO, "continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b", "echo": True}, "suffix"),
        (COMPLETIONS, {"prompt": ["a"] * 2048, "suffix": "b" * 513}, "suffix"),
        (COMPLETIONS, {"prompt": "a", "logit_bias": {"1": 101}}, "logit_bias.1"),
        (COMPLETIONS, {"prompt": ["a"] * 2049}, "prompt"),
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 128}, "n"),
        (COMPLETIONS, {"prompt": ["a" * 200] * 16, "n": 128, "echo": True, "logprobs": 20}, "echo"),
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": [1]}, "prompt"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
        ("/detokenize", {"tokens": [VOCABULARY]}, "tokens"),
    ],
    ids=brief,
)
def test_the_field_at_fault_is_named(server, path, body, field):
    assert server.ask(path, body).error(400)["param"] == field


@pytest.mark.parametrize(
    ("length", "max_tokens", "field"),
    [(CONTEXT, 0, "prompt"), (CONTEXT - 1, 1, "prompt"), (9, CONTEXT - 9, "max_tokens")],
)
def test_the_context_may_be_filled_but_not_passed(server, length, max_tokens, field):
    request = {**SHORT, "prompt": [3] * length, "max_tokens": max_tokens}
    assert server.answer(COMPLETIONS, request)["usage"]["total_tokens"] == CONTEXT
    error = server.ask(COMPLETIONS, {**request, "prompt": [3] * (length + 1)}).error(400)
    assert (error["param"], error["code"]) == (field, "context_length_exceeded")
    assert f"maximum context length is {CONTEXT} tokens" in error["message"]


@pytest.mark.parametrize("field", ["prompt", "suffix", "messages"])
def test_a_text_far_past_the_context_is_refused_by_its_start(server, field):
    text = "\u20ac" * 100000
    body = {"messages": [{"role": "user", "content": text}]} if field == "messages" else {"prompt": "a", field: text}
    error = server.ask(CHAT if field == "messages" else COMPLETIONS, body).error(400)
    assert (error["param"], error["code"]) == (field, "context_length_exceeded")
    assert "bytes alone" in error["message"]


def test_the_size_of_a_body(server):
    largest = json.dumps(SHORT).encode().ljust(MAX_BODY)
    assert server.ask(COMPLETIONS, largest).status == 200
    assert "1.00 MiB" in server.ask(COMPLETIONS, largest + b" ").error(413)["message"]
    server.ask(COMPLETIONS, largest * 8).error(413)
    # The refusal does not wait for the body.
    server.ask(COMPLETIONS, b"", {"Content-Length": 2**62}).error(413)
    chunks = b"%x\r\n%b\r\n" % (MAX_BODY, largest) * 2
    server.ask(COMPLETIONS, chunks, {"Content-Length": None, "Transfer-Encoding": "chunked"}).error(413)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (encode_request(COMPLETIONS, b"", {"Content-Length": -1}), 400),
        (encode_request(COMPLETIONS, b"{}", {"Transfer-Encoding": "chunked"}), 400),
        (encode_request(COMPLETIONS, b"zz\r\n", {"Content-Length": None, "Transfer-Encoding": "chunked"}), 400),
        (encode_request("/health", None, {"Padding": "a" * 40000}), 431),
        (encode_request("/health", None, {f"Padding-{i}": "a" * 1000 for i in range(200)}), 431),
        (encode_request("/v1/embeddings", {}), 404),
        (encode_request("/%ff%0d%0a"), 404),
        (encode_request(COMPLETIONS), 405),
        (encode_request("/health", {}), 405),
    ],
    ids=brief,
)
def test_bad_http(server, data, status):
    with closing(server.connect()) as connection:
        connection.send(data).response().error(status)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--port", 65536], 2, "--port"),
        (["--api-key", ""], 2, "API key"),
        (["--api-key", "key\n"], 2, "API key"),
        (["--host", ""], 2, "--host"),
        (["--gpu-memory", "lots"], 2, "--gpu-memory"),
        (["--max-body", "2GiB"], 2, "--max-buffered"),
        (["--gpu-memory", "64KiB"], 1, "too large for --gpu-memory"),
        (["--context", 163841], 1, "163"),
    ],
    ids=brief,
)
def test_bad_flags(compiled, flags, status, cause):
    port = [] if "--port" in flags else ["--port", 0]
    assert cause in refuse(SERVE, compiled(CPU, V2_LITE).path, *port, *flags, status=status)


def test_an_empty_key_in_the_environment(tmp_path):
    assert "API key" in refuse(SERVE, tmp_path, "--port", 0, env={"MLAC_API_KEY": ""}, status=2)


def test_a_folder_that_is_no_artifact(tmp_path):
    assert str(tmp_path) in refuse(SERVE, tmp_path, "--port", 0)


def test_a_port_in_use(compiled):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert f"cannot listen on 127.0.0.1 port {port}" in refuse(SERVE, compiled(CPU, V2_LITE).path, "--port", port)


def test_an_open_address_without_a_key_gets_a_warning(compiled):
    # With so little memory, it ends before it listens.
    command = (SERVE, compiled(CPU, V2_LITE).path, "--port", 0, "--gpu-memory", "1B")
    cases = ([], ["--host", "0.0.0.0", "--api-key", "key"], ["--host", "0.0.0.0"])
    logs = [attempt(*command, *flags).stderr for flags in cases]
    assert ["there is no --api-key" in log for log in logs] == [False, False, True]
