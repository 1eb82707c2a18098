"""Under load, each client gets the answer that it would get alone."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness.server import CHAT, COMPLETIONS, ENDLESS, PAGE_TOKENS, serve
from harness.texts import BABBLER, compile_with_text

REQUESTS, AT_A_TIME, CACHE_PAGES = 2000, 200, 24


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler"))


def test_a_seeded_request_alone_and_among_seven_others(model):
    request = {"prompt": "Once upon a time " * 9, "max_tokens": 100, "ignore_eos": True, "seed": 7, "logprobs": 3}
    with serve(model, "--no-prefix-cache") as server:
        alone = server.complete(**request, echo=True), server.complete(**request)
        others = [server.start({**ENDLESS, "prompt": [i] * (1 + 30 * i), "temperature": 1}) for i in range(7)]
        server.await_metrics(sequences_running=7)
        crowded = server.complete(**request, echo=True), server.complete(**request)
        for connection in others:
            connection.close()
    assert crowded == alone


def draw_request(seed):
    """Prompts share their starts, and most answers run on into a further page."""
    draw = random.Random(seed)
    text = f"topic {draw.randrange(3)}, " * draw.choice([0, 2, 5, 12]) + str(draw.random())
    fields = {
        "seed": seed,
        "max_tokens": draw.randrange(1, 32),
        "n": draw.choice([1, 1, 1, 2]),
        "return_token_ids": True,
    }
    fields |= draw.choice([{"temperature": 0}, {"top_p": 0.9}, {"frequency_penalty": 1}, {"stop": list("aeiou")}])
    return draw.choice(
        [
            (CHAT, {**fields, "messages": [{"role": "user", "content": text}]}),
            (COMPLETIONS, {**fields, "prompt": text}),
            (COMPLETIONS, {**fields, "prompt": list(text.encode())}),
            (COMPLETIONS, {**fields, "prompt": text[-20:], "echo": True, "logprobs": 1}),
        ]
    )


def gather(replies):
    """Each choice's text, tokens and finish reason, from a whole answer or from a stream's chunks."""
    gathered = {}
    for choice in (choice for reply in replies for choice in reply["choices"]):
        text, tokens, _ = gathered.get(choice["index"], ("", [], None))
        text += choice["text"] if "text" in choice else choice.get("delta", choice.get("message"))["content"]
        gathered[choice["index"]] = (text, tokens + choice.get("token_ids", []), choice["finish_reason"])
    return gathered


def run_load(server, requests, alone):
    def visit(number):
        draw = random.Random(number)
        index, streams, leaves = draw.randrange(len(requests)), draw.random() < 0.5, number % 3 == 0
        path, body = requests[index]
        with closing(server.start({**body, "stream": streams}, path)) as connection:
            if not leaves:
                assert gather(connection.events() if streams else [connection.response().json]) == alone[index], body
            elif streams:  # while it is queued, or after a chunk or two
                list(itertools.islice(connection.events(), draw.randrange(3)))
            elif draw.random() < 0.5:  # while it is queued or runs; the others leave at once
                server.complete(prompt=[1], max_tokens=1)

    with ThreadPoolExecutor(AT_A_TIME) as clients:
        list(clients.map(visit, range(REQUESTS)))


def test_a_crowd_with_too_small_a_cache_of_which_a_third_leaves_early(model):
    requests = [draw_request(seed) for seed in range(150)]
    with serve(model, "--cache-tokens", CACHE_PAGES * PAGE_TOKENS) as server:
        alone = [gather([server.answer(path, body)]) for path, body in requests]
        run_load(server, requests, alone)
        server.await_idle()
        metrics = server.metrics()
    assert metrics["cache_pages_free"] + metrics["cache_pages_reusable"] == CACHE_PAGES
    assert metrics["sequences_total:failed"] == 0
    for name in ("preemptions_total", "cached_prompt_tokens_total", "sequences_total:cancelled"):
        assert metrics[name] > 0, f"the load was too light to test {name}"
