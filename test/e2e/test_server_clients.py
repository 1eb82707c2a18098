"""How mlac-serve treats its clients: keys, connections, clients that stall or leave, a full queue, and signals."""

import json
import re
import signal
from contextlib import ExitStack, closing

import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.server import CHAT, COMPLETIONS, ENDLESS, PATIENCE, SHORT, encode_request, serve, wait_until

REQUEST = encode_request(COMPLETIONS, SHORT)


@pytest.fixture(scope="module")
def model(compiled):
    return compiled(CPU, V2_LITE)


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--max-running", 1, "--max-waiting", 2) as running:
        yield running


@pytest.fixture
def hold():
    """Keeps a connection until the test ends."""
    with ExitStack() as stack:
        yield lambda connection: stack.enter_context(closing(connection))


def test_the_address(model, server):
    assert server.address[0] == "127.0.0.1"
    with serve(model, "--host", "127.0.0.2") as other:
        assert other.address[0] == "127.0.0.2"
        assert other.ask("/health").status == 200


def test_the_context_shrinks_to_the_memory_and_is_printed(model):
    with serve(model, "--gpu-memory", "16MiB") as server:
        context = server.answer("/v1/models")["data"][0]["max_model_len"]
        assert 0 < context < V2_LITE.config["max_position_embeddings"]
        assert f"context {context} tokens" in server.log.read_text()


def test_a_served_name_is_the_only_name(model):
    name = 'team/"quoted" model'
    with serve(model, "--served-model-name", name) as server:
        assert server.answer("/v1/models/team%2F%22quoted%22%20model")["id"] == name
        assert server.answer(COMPLETIONS, {**SHORT, "model": name})["model"] == name
        assert server.ask(COMPLETIONS, {**SHORT, "model": "other"}).error(404)["code"] == "model_not_found"
        assert r'mlac_steps_total{model_name="team/\"quoted\" model"} 4' in server.ask("/metrics").text


@pytest.mark.parametrize("by_flag", [True, False])
def test_the_key_guards_every_route_but_health(model, by_flag):
    guarded = model.with_env(MLAC_API_KEY="overruled" if by_flag else "sesame")
    with serve(guarded, *(["--api-key", "sesame"] if by_flag else [])) as server:
        routes = dict.fromkeys([COMPLETIONS, CHAT, "/tokenize", "/detokenize"], SHORT)
        routes |= dict.fromkeys(["/v1/models", "/v1/models/a", "/tokenizer_info", "/metrics", "/health/../metrics"])
        for path, body in routes.items():
            for wrong in (None, "Bearer", "sesame", "Bearer sesam", "Bearer sesamesesame", "Bearer overruled"):
                assert server.ask(path, body, {"Authorization": wrong}).error(401)["code"] == "invalid_api_key"
        assert server.ask(COMPLETIONS, SHORT, {"Authorization": "bearer sesame"}).status == 200
        assert server.ask("/health").status == 200
        assert "sesame" not in server.log.read_text()


def test_one_connection_carries_many_requests(server, hold):
    connection = hold(server.connect())
    wanted = connection.send(REQUEST).response().json["choices"]
    assert len(list(connection.send(encode_request(COMPLETIONS, {**SHORT, "stream": True})).events())) == 4
    connection.send(encode_request(COMPLETIONS, {})).response().error(400)
    for byte in REQUEST:
        connection.send(bytes([byte]))
    assert connection.response().json["choices"] == wanted

    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in json.dumps(SHORT).encode()) + b"0\r\n\r\n"
    connection.send(encode_request(COMPLETIONS, chunks, {"Content-Length": None, "Transfer-Encoding": "chunked"}))
    assert connection.response().json["choices"] == wanted

    connection.send(REQUEST + encode_request("/nowhere") + encode_request("/health", None, {"Connection": "close"}))
    assert re.findall(rb"HTTP/1.1 (\d+)", connection.rest()) == [b"200", b"404", b"200"]


def test_a_client_that_asks_before_it_sends_the_body(server, hold):
    head, body = encode_request(COMPLETIONS, SHORT, {"Expect": "100-continue"}).split(b"{", 1)
    connection = hold(server.connect()).send(head)
    assert connection.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert connection.send(b"{" + body).response().status == 200


def test_head_and_the_older_http(server, hold):
    assert hold(server.connect()).send(b"HEAD /v1/models HTTP/1.0\r\n\r\n").rest().endswith(b"\r\n\r\n")
    request = encode_request(COMPLETIONS, {**SHORT, "stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0")
    assert hold(server.connect()).send(request).rest().endswith(b"}\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["queued", "prefill", "decode"])
def test_a_client_that_leaves_ends_its_work(server, hold, phase, stream):
    server.await_idle()
    before = server.metrics()

    def change(name):
        return server.metrics()[name] - before[name]

    if phase == "queued":
        blocker = hold(server.start(ENDLESS))
        server.await_metrics(sequences_running=1)
    prompt = [7 + stream] * (150000 if phase == "prefill" else 2)
    leaver = hold(
        server.start(
            {**ENDLESS, "prompt": prompt, "max_tokens": 10000 if phase == "prefill" else 160000, "stream": stream}
        )
    )
    if phase == "queued":
        server.await_metrics(sequences_waiting=1)
    else:
        wait_until(lambda: change("steps_total") > 1)
    leaver.close()
    wait_until(lambda: change("sequences_total:cancelled") == 1)

    if phase == "queued":
        assert change("prompt_tokens_total") == len(ENDLESS["prompt"])
        blocker.close()
    server.await_idle()
    assert change("sequences_total:finished") == 0
    assert (change("generation_tokens_total") == 0) == (phase == "prefill")


def test_a_full_queue(server, hold):
    server.await_idle()
    blocker = hold(server.start(ENDLESS))
    server.await_metrics(sequences_running=1)
    waiting = [hold(server.start(SHORT)) for _ in range(2)]
    server.await_metrics(sequences_waiting=2)
    for stream in (False, True):
        response = server.ask(COMPLETIONS, {**SHORT, "stream": stream})
        assert (response.error(429)["code"], response.headers["Retry-After"]) == ("queue_full", "1")
    blocker.close()
    assert [connection.response().status for connection in waiting] == [200, 200]
    assert "at most 3 sequences" in server.ask(COMPLETIONS, {**SHORT, "n": 4}).error(400)["message"]


def test_large_requests_leave_a_part_of_the_queue_to_small_ones(model):
    with (
        serve(model, "--max-running", 2, "--max-waiting", 128) as server,
        closing(server.start({**ENDLESS, "n": 122})),
    ):
        server.await_metrics(sequences_waiting=120)
        assert "keeps 8 places" in server.ask(COMPLETIONS, {**SHORT, "n": 8}).error(429)["message"]
        assert server.ask(COMPLETIONS, {**SHORT, "n": 4}).status == 200


def test_a_newcomer_gets_a_place_from_requests_that_hold_them_all(model, hold):
    with serve(model, "--max-running", 8) as server:
        wanted = server.complete(**SHORT)
        crowds = [hold(server.start({**ENDLESS, "n": 128})) for _ in range(2)]
        server.await_metrics(sequences_running=8)
        assert server.complete(**SHORT) == wanted
        for connection in crowds:
            connection.close()


def test_large_bodies_whose_clients_leave_give_up_their_turns(server):
    server.await_idle()
    before = server.metrics()
    large = encode_request(COMPLETIONS, {**ENDLESS, "unknown": dict.fromkeys(range(300000))})
    for connection in [server.connect().send(large) for _ in range(4)]:
        connection.close()
    assert server.ask(COMPLETIONS, json.dumps(SHORT).encode().ljust(1 << 20)).status == 200
    server.await_idle()
    assert server.metrics()["sequences_total:finished"] == before["sequences_total:finished"] + 1


def test_stalled_clients_hold_nobody_up(model, hold):
    with serve(model, "--client-timeout", 10 * PATIENCE) as server:
        deaf = hold(server.start({**ENDLESS, "logprobs": 20, "stream": True}))
        stalled = [(hold(server.connect()).send(REQUEST[:cut]), cut) for cut in (0, 20, len(REQUEST) - 1) * 100]
        wanted = server.complete(**SHORT)
        deaf.close()
        for connection, cut in stalled[:3]:
            assert connection.send(REQUEST[cut:]).response().json["choices"] == [wanted]


def test_stalled_clients_are_dropped(model, hold):
    with serve(model, "--client-timeout", 1, "--max-running", 4) as server:
        hold(server.start({**ENDLESS, "logprobs": 20, "n": 4, "stream": True}))  # and never reads
        server.await_metrics(sequences_running=4)
        silent, *halting = [hold(server.connect()).send(REQUEST[:cut]) for cut in (0, 20, -1)]
        assert silent.rest() == b""
        for connection in halting:
            assert "--client-timeout" in connection.response().error(408)["message"]
        server.await_metrics(**{"sequences_total:cancelled": 4})


def test_silent_clients_give_up_their_places(model, hold):
    with serve(model, "--max-connections", 8, "--client-timeout", 10 * PATIENCE) as server:
        streaming = hold(server.start({**ENDLESS, "stream": True}))
        events = streaming.events()
        next(events)
        silent = [hold(server.connect()) for _ in range(10)]
        assert server.ask("/health").status == 200
        assert silent[0].rest() == b""
        assert server.metrics()["sequences_running"] == 1
        streaming.close()


def test_slow_clients_cannot_fill_the_memory(model, hold):
    with serve(model, "--max-body", "1MiB", "--max-buffered", "1MiB", "--client-timeout", 10 * PATIENCE) as server:
        small, large = (
            encode_request(COMPLETIONS, json.dumps(SHORT).encode().ljust(size)) for size in (3 << 17, 3 << 18)
        )
        connections = [hold(server.connect()).send(request[:-1]) for request in (small, large)]
        assert "--max-buffered" in connections[1].response().error(429)["message"]
        assert connections[0].send(small[-1:]).response().status == 200

        hold(server.start({**ENDLESS, "logprobs": 20, "n": 16, "stream": True}))  # and never reads
        server.await_metrics(**{"sequences_total:cancelled": 16})


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT], [signal.SIGTERM] * 2], ids=str)
def test_a_signal_lets_requests_finish_and_a_second_does_not(model, hold, signals):
    with serve(model, "--max-running", 1) as server:
        wanted = server.complete(**SHORT)
        blocker = hold(server.start(ENDLESS))
        server.await_metrics(sequences_running=1)
        idle, whole, streamed = (
            hold(each) for each in (server.connect(), server.start(SHORT), server.start({**SHORT, "stream": True}))
        )
        server.await_metrics(sequences_waiting=2)
        server.process.send_signal(signals[0])
        assert idle.rest() == b""

        if signals[1:]:
            server.process.send_signal(signals[1])
            assert blocker.rest() == whole.rest() == b""
        else:
            blocker.close()
            assert whole.response().json["choices"] == [wanted]
            assert [chunk["choices"][0]["token_ids"][0] for chunk in streamed.events()] == wanted["token_ids"]
        assert server.process.wait(PATIENCE) == 0
