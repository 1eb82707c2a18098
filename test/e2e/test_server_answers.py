"""What mlac-serve answers: text, tokens and logprobs, whole and streamed, and the routes beside the completions."""

import numpy as np
import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.numbers import assert_close
from harness.reference import rms
from harness.server import CHAT, COMPLETIONS, PAGE_TOKENS, SHORT, compile_reciter, serve
from harness.texts import (
    BABBLER,
    BOS,
    EOS,
    FILL,
    IDS,
    TEMPLATE,
    TOKENIZER_CONFIG,
    VOCABULARY,
    compile_with_text,
    decode,
    encode,
)

HELLO = [{"role": "user", "content": "Hello"}]
EMOJI = "\N{GRINNING FACE}"
IDS_ONLY = {"return_token_ids": True, "ignore_eos": True}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    with serve(compile_reciter(tmp_path_factory.mktemp("reciter"))) as server:
        yield server


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    with serve(compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler")), "--context", 512) as server:
        yield server


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def check_logprobs(model, tokens, logprobs, roundoff):
    """`logprobs` covers `tokens`, and names them by their ids."""
    exact = log_softmax(model.evaluate(tokens[:-1]).logits)
    errors = [log_softmax(model.evaluate(tokens[:-1], roundoff, seed).logits) - exact for seed in range(4)]
    deviations = rms(np.hstack(errors))
    assert logprobs["tokens"] == [f"token_id:{token}" for token in tokens]
    assert (logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]) == (None, None)
    rows = zip(logprobs["tokens"][1:], logprobs["token_logprobs"][1:], logprobs["top_logprobs"][1:], strict=True)
    for position, (name, logprob, top) in enumerate(rows):
        assert top[name] == logprob
        wanted = [*exact[position, [int(key.removeprefix("token_id:")) for key in top]], exact[position].max()]
        found = [*top.values(), max(top.values())]
        assert_close(np.array([found]), np.array([wanted]), deviations[position], f"position {position}")


def text_of(choice):
    return choice["text"] if "text" in choice else choice.get("delta", choice.get("message"))["content"]


def both_ways(server, **fields):
    """The whole answer and the stream's pieces of text, after a check that the two agree."""
    whole = server.complete(**fields)
    pieces = [chunk["choices"][0] for chunk in server.stream(**fields)]
    assert "".join(map(text_of, pieces)) == text_of(whole)
    assert [piece["finish_reason"] for piece in pieces] == [None] * (len(pieces) - 1) + [whole["finish_reason"]]
    for key, values in (whole["logprobs"] or {}).items():
        streamed = [value for piece in pieces if piece["logprobs"] for value in piece["logprobs"][key] or []]
        assert streamed == (values or [])
    return whole, [text_of(piece) for piece in pieces]


def test_a_whole_completion(reciter):
    answer = reciter.answer(COMPLETIONS, {"model": "any name", "prompt": "x1"})
    assert answer.pop("id").startswith("cmpl-")
    assert answer.pop("created") > 1.7e9
    assert answer == {
        "object": "text_completion",
        "model": "checkpoint",
        "choices": [{"index": 0, "text": "abEND.z", "finish_reason": "stop", "stop_reason": None, "logprobs": None}],
        "usage": {
            "prompt_tokens": 3,
            "completion_tokens": 6,
            "total_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
    }


@pytest.mark.parametrize(
    ("fields", "pieces", "finish", "stop"),
    [
        ({}, ["a", "b", "E", "ND.", "z", ""], "stop", None),
        ({"max_tokens": 2}, ["a", "b"], "length", None),
        ({"max_tokens": 2.0, "stop": None, "n": None}, ["a", "b"], "length", None),
        ({"max_tokens": 0}, [""], "length", None),
        ({"max_tokens": 2, "echo": True}, ["1a", "b"], "length", None),
        ({"stop": "END"}, ["a", "b", "", ""], "stop", "END"),
        ({"stop": ["", *(f"unseen {i}" for i in range(16)), "END"]}, ["a", "b", "", ""], "stop", "END"),
        ({"stop": "END", "max_tokens": 4}, ["a", "b", "", ""], "stop", "END"),
        ({"stop": "END", "max_tokens": 3}, ["a", "b", "E"], "length", None),
        ({"stop": "END", "include_stop_str_in_output": True}, ["a", "b", "", "END"], "stop", "END"),
        ({"stop": "ENOUGH"}, ["a", "b", "", "END.", "z", ""], "stop", None),
        ({"stop": "1a", "max_tokens": 2, "echo": True}, ["1a", "b"], "length", None),
        ({"stop_token_ids": [ord("E")]}, ["a", "b", ""], "stop", ord("E")),
        ({"prompt": "2"}, ["", "", "", EMOJI, "!", "", "?", ""], "stop", None),
        ({"prompt": "2", "max_tokens": 3}, ["", "", "\ufffd"], "length", None),
        ({"prompt": "2", "stop": EMOJI}, ["", "", "", ""], "stop", EMOJI),
        ({"prompt": "!", "stop": "<turn>"}, [""], "stop", "<turn>"),
        ({"prompt": "!", "skip_special_tokens": False}, ["<turn>", "?", ""], "stop", None),
        ({"prompt": "z", "ignore_eos": True, "max_tokens": 1}, [""], "length", None),
        ({"prompt": "def f(", "suffix": "):"}, ["m", "n", ""], "stop", None),
    ],
    ids=str,
)
def test_how_a_text_ends(reciter, fields, pieces, finish, stop):
    whole, streamed = both_ways(reciter, **{"prompt": "1", "logprobs": 0, **fields})
    assert (streamed, whole["finish_reason"], whole["stop_reason"]) == (pieces, finish, stop)


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"prompt": "a b"}, [BOS, *b"a b"]),
        ({"prompt": "<s>a"}, [BOS, *b"a"]),
        ({"prompt": ""}, [BOS]),
        ({"prompt": "a\0\r\n"}, [BOS, *b"a\0\r\n"]),
        ({"prompt": "a", "add_special_tokens": False}, [*b"a"]),
        ({"prompt": [7, VOCABULARY - 1]}, [7, VOCABULARY - 1]),
        ({"prompt": f"{FILL[0]}a{FILL[1]}b{FILL[2]}"}, [BOS, IDS[FILL[0]], *b"a", IDS[FILL[1]], *b"b", IDS[FILL[2]]]),
        ({"prompt": "a", "suffix": ""}, encode(f"<s>{FILL[0]}a{FILL[1]}{FILL[2]}")),
        ({"prompt": "a", "suffix": "", "echo": True}, [BOS, *b"a"]),
        ({"prompt": "a", "suffix": "b"}, [BOS, IDS[FILL[0]], *b"a", IDS[FILL[1]], *b"b", IDS[FILL[2]]]),
    ],
    ids=ascii,
)
def test_the_tokens_of_a_prompt(reciter, fields, tokens):
    assert reciter.complete(**fields, max_tokens=1, return_token_ids=True)["prompt_token_ids"] == tokens


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"messages": HELLO}, "<s>user: Hello</s>assistant: "),
        ({"messages": HELLO, "add_generation_prompt": False}, "<s>user: Hello</s>"),
        ({"messages": HELLO, "add_special_tokens": True}, "<s>user: Hello</s>assistant: "),
        ({"messages": [{"role": "developer", "content": "{{ 7 }}"}]}, "<s>system: {{ 7 }}</s>assistant: "),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": part} for part in "ab"]}]},
            "<s>user: a\nb</s>assistant: ",
        ),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "H"}], "continue_final_message": True},
            "<s>user: Hello</s>assistant: H",
        ),
        ({"messages": HELLO, "chat_template_kwargs": {"eos_token": "."}}, "<s>user: Hello.assistant: "),
    ],
    ids=str,
)
def test_the_tokens_of_a_conversation(reciter, fields, text):
    answer = reciter.answer(CHAT, {**fields, "max_tokens": 1, "return_token_ids": True})
    assert answer["prompt_token_ids"] == reciter.answer("/tokenize", fields)["tokens"] == encode(text)


def test_a_chat(reciter):
    whole, pieces = both_ways(reciter, messages=HELLO, logprobs=True, top_logprobs=2)
    assert (whole["message"]["role"], pieces, whole["finish_reason"]) == ("assistant", ["", "H", "i", ""], "stop")
    for entry, token in zip(whole["logprobs"]["content"], ["H", "i", "</s>"], strict=True):
        best, second = entry.pop("top_logprobs")
        assert entry == best == {"token": token, "logprob": pytest.approx(0), "bytes": list(token.encode())}
        assert second["logprob"] < -10
    assert text_of(reciter.complete(messages=HELLO, max_tokens=5, max_completion_tokens=1)) == "H"


def test_default_lengths(babbler):
    assert babbler.answer(COMPLETIONS, {"prompt": "a", **IDS_ONLY})["usage"]["completion_tokens"] == 16
    assert babbler.answer(COMPLETIONS, {"prompt": [3] * 510, **IDS_ONLY})["usage"]["completion_tokens"] == 2
    assert babbler.answer(CHAT, {"messages": HELLO, **IDS_ONLY})["usage"]["total_tokens"] == 512


def test_several_prompts_and_choices(reciter):
    request = {"prompt": ["x1", encode(" ")], "n": 2}
    texts = ["abEND.z", "abEND.z", "Hi", "Hi"]
    answer = reciter.answer(COMPLETIONS, request)
    assert [(choice["index"], choice["text"]) for choice in answer["choices"]] == list(enumerate(texts))
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (3 + 1, 2 * 6 + 2 * 3)

    *chunks, last = reciter.stream(**request, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]) == ([], answer["usage"])
    assert {(chunk["id"], chunk["usage"]) for chunk in chunks} == {(last["id"], None)}
    pieces = [chunk["choices"][0] for chunk in chunks]
    assert ["".join(piece["text"] for piece in pieces if piece["index"] == index) for index in range(4)] == texts


def test_usage_with_every_chunk(reciter):
    chunks = reciter.stream(prompt=" ", stream_options={"include_usage": True, "continuous_usage_stats": True})
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 3]


def test_offsets_count_characters(reciter):
    logprobs = reciter.complete(prompt="\xe92", echo=True, logprobs=0, max_tokens=5)["logprobs"]
    parts = [rf"bytes:\x{byte:02x}" for byte in f"\xe9{EMOJI}".encode()]
    assert logprobs["tokens"] == ["<s>", *parts[:2], "2", *parts[2:], "!"]
    assert logprobs["text_offset"] == [0, 0, 0, 1, 2, 2, 2, 2, 3]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("as_text", [True, False])
def test_echo_scores_the_prompt(babbler, as_text, max_tokens):
    text = "The harness reads these."
    request = {"prompt": [text if as_text else encode("<s>" + text)], "max_tokens": max_tokens, "temperature": 0}
    request |= {"echo": True, "logprobs": 1, **IDS_ONLY}
    choice, _ = both_ways(babbler, **request)
    start = 0 if as_text else len("<s>")
    assert choice["text"][start:] == text + decode(choice["token_ids"])
    assert choice["logprobs"]["tokens"][: 1 + len(text)] == ["<s>", *text]
    assert choice["logprobs"]["text_offset"] == [0, *range(start, start + len(text) + max_tokens)]

    by_id = babbler.complete(**request, return_tokens_as_token_ids=True)["logprobs"]
    assert by_id["token_logprobs"] == choice["logprobs"]["token_logprobs"]
    check_logprobs(BABBLER, encode("<s>" + text) + choice["token_ids"], by_id, CPU.roundoff)


def test_a_cached_prefix_changes_no_logprob(babbler):
    request = {"prompt": list(range(3 * PAGE_TOKENS + 9)), "max_tokens": 1, "temperature": 0, "logprobs": 20}
    first = babbler.complete(**request, echo=True)
    assert babbler.answer(COMPLETIONS, request)["usage"]["prompt_tokens_details"]["cached_tokens"] >= 3 * PAGE_TOKENS
    assert babbler.complete(**request, echo=True) == first
    rows = zip(*(first["logprobs"][key][1:] for key in ("tokens", "token_logprobs", "top_logprobs")), strict=True)
    assert all(top[token] == logprob and len(top) in (20, 21) for token, logprob, top in rows)


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_a_salt_keeps_prefixes_apart(babbler, path):
    text = path * 10
    request = {"prompt": text} if path == COMPLETIONS else {"messages": [{"role": "user", "content": text}]}
    salts = ["mine", None, "yours"]
    answers = [babbler.answer(path, {**request, "cache_salt": salt, "max_tokens": 5, "seed": 1}) for salt in salts * 2]
    assert all(answer["choices"] == answers[0]["choices"] for answer in answers)
    cached = [answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 0 for answer in answers]
    assert cached == [False] * 3 + [True] * 3


def test_an_answer_of_many_blocks(babbler):
    prompt = 'a "quoted" \\ line\n' * 20
    request = {"prompt": prompt, "echo": True, "logprobs": 20, "max_tokens": 3, "temperature": 0, **IDS_ONLY}
    choice, _ = both_ways(babbler, **request)
    assert choice["text"].startswith(prompt)
    assert babbler.answer(COMPLETIONS, {**request, "n": 3})["choices"] == [choice | {"index": i} for i in range(3)]


def test_ids_without_a_tokenizer_on_each_device(compiled, device):
    artifact, prompt = compiled(device, V2_LITE), V2_LITE.prompt
    with serve(artifact, "--cache-tokens", 512) as server:
        scored = server.complete(prompt=prompt, echo=True, logprobs=2, max_tokens=0)
        check_logprobs(V2_LITE, prompt, scored["logprobs"], device.roundoff)
        streamed = [token for chunk in server.stream(**SHORT) for token in chunk["choices"][0]["token_ids"]]
        assert streamed == artifact.generate(SHORT["prompt"], 4, "--ignore-eos")
        drawn = {**SHORT, "temperature": 1, "seed": 3, "n": 3, "max_tokens": 3}
        choices = server.answer(COMPLETIONS, drawn)["choices"]
        assert len({tuple(choice["token_ids"]) for choice in choices}) == 3
        assert server.answer(COMPLETIONS, drawn)["choices"] == choices

        for path, body in [
            (COMPLETIONS, {"prompt": "a"}),
            (COMPLETIONS, {**SHORT, "stop": "a"}),
            ("/tokenizer_info", None),
        ]:
            assert "tokenizer" in server.ask(path, body).error(400)["message"]
        server.await_idle()


def drawn(server, **fields):
    return server.complete(**{"prompt": "Once", "max_tokens": 24, "seed": 1, **IDS_ONLY, **fields})["token_ids"]


def test_seeds(babbler):
    assert drawn(babbler) == drawn(babbler) == drawn(babbler, n=3, temperature=1)
    others = [drawn(babbler, seed=seed) for seed in (0, 1, 2**64 - 1, -2, -1, -1, None, None)]
    assert len(set(map(tuple, others))) == len(others)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_a_filter_can_leave_only_the_likeliest_token(babbler, narrow):
    assert drawn(babbler, **narrow) == drawn(babbler, temperature=0) != drawn(babbler)


def test_logit_bias(babbler):
    assert drawn(babbler, logit_bias={"65": 100}) == [65] * 24
    likeliest = drawn(babbler, temperature=0)[0]
    assert likeliest not in drawn(babbler, temperature=0, logit_bias={str(likeliest): -100})


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties(babbler, penalty):
    # The bias lifts five tokens above the rest by far more than any penalty.
    fields = {"temperature": 0, "logit_bias": dict.fromkeys(range(5), 100)}
    tokens = drawn(babbler, **fields, **{penalty: 2})
    rows = BABBLER.evaluate(encode("<s>Once") + tokens[:-1]).logits[-len(tokens) :, :5] + 100
    for index, logits in enumerate(rows):
        counts = np.bincount(tokens[:index], minlength=5)
        cost = {"presence": 2 * (counts > 0), "frequency": 2 * counts, "repetition": logits / 2 * (counts > 0)}
        assert tokens[index] == np.argmax(logits - cost[penalty.removesuffix("_penalty")])
    assert tokens != drawn(babbler, **fields)


def test_a_checkpoint_without_a_bos_and_with_its_own_sampling(tmp_path):
    files = {
        "tokenizer_config.json": {**TOKENIZER_CONFIG, "add_bos_token": False, "chat_template": None},
        "generation_config.json": {"do_sample": True, "top_k": 1},
    }
    with serve(compile_with_text(BABBLER, tmp_path, files)) as server:
        assert server.answer("/tokenize", {"prompt": "a"})["tokens"] == [*b"a"]
        assert drawn(server) == drawn(server, temperature=0) != drawn(server, top_k=-1)
        assert "no chat template" in server.ask(CHAT, {"messages": HELLO}).error(400)["message"]
        assert server.ask(COMPLETIONS, {"prompt": ""}).error(400)["param"] == "prompt"


def test_models(babbler):
    (model,) = babbler.answer("/v1/models")["data"]
    assert (model["id"], model["object"], model["max_model_len"]) == ("checkpoint", "model", 512)
    assert babbler.answer("/v1/models/checkpoint?unused=1") == model
    assert babbler.answer("/v1/models/other") == model


def test_tokenizer_routes(babbler):
    answer = babbler.answer("/tokenize", {"prompt": "a b", "return_token_strs": True})
    spellings = ["<s>", "a", "\u0120", "b"]
    assert answer == {"count": 4, "max_model_len": 512, "tokens": [BOS, *b"a b"], "token_strs": spellings}
    assert babbler.answer("/tokenize", {"prompt": "</s>", "add_special_tokens": False})["tokens"] == [EOS]
    assert babbler.answer("/tokenize", {"prompt": "a" * 600})["count"] == 601
    assert babbler.answer("/detokenize", {"tokens": [BOS, *b"a\xf0"]}) == {"prompt": "<s>a\ufffd"}
    assert babbler.answer("/tokenizer_info") == {**TOKENIZER_CONFIG, "bos_token": "<s>", "chat_template": TEMPLATE}


def test_a_long_text_is_detokenized_as_a_whole(babbler):
    text = b'"\\\n\xf0\x9f' + "漢😀é".encode() * 5000 + b"\xe6"
    request = {"tokens": [BOS, *text, EOS], "skip_special_tokens": True}
    assert babbler.answer("/detokenize", request) == {"prompt": text.decode(errors="replace")}


def test_the_limit_of_objects_in_a_body(babbler):
    request = {"messages": [{"role": "user", "content": ""}] * 100_000}
    assert "more than the limit of 100000" in babbler.ask(CHAT, request).error(400)["message"]
    assert babbler.answer("/tokenize", {"prompt": "[{" * 100_000})["count"] == 200_001


def test_the_limit_of_the_tokenizer_routes(babbler):
    most = 1 << 21
    tokens = babbler.answer("/tokenize", {"prompt": "a" * (most - 1)})["tokens"]
    assert babbler.answer("/detokenize", {"tokens": tokens})["prompt"] == "<s>" + "a" * (most - 1)
    assert babbler.ask("/tokenize", {"prompt": "a" * most}).error(400)["param"] == "prompt"
    assert babbler.ask("/detokenize", {"tokens": [*tokens, 1]}).error(400)["param"] == "tokens"


def test_the_limits_of_a_whole_answer(reciter):
    echo = {"prompt": [IDS[FILL[0]]] * 20000, "n": 128, "echo": True, "max_tokens": 0}
    assert reciter.ask(COMPLETIONS, echo).error(400)["param"] == "echo"
    request, most = {"prompt": "z", "n": 128, "logprobs": 20}, (1 << 22) // (128 * 21)
    assert reciter.complete(**request, max_tokens=most)["finish_reason"] == "stop"
    assert reciter.ask(COMPLETIONS, {**request, "max_tokens": most + 1}).error(400)["param"] == "max_tokens"
    assert len(reciter.stream(**request, max_tokens=most + 1)) == 128


def test_metrics(babbler):
    before = babbler.metrics()
    babbler.complete(**SHORT)
    babbler.ask("/nowhere")
    change = {name: value - before.get(name, 0) for name, value in babbler.metrics().items()}
    assert (change["prompt_tokens_total"], change["generation_tokens_total"]) == (3, 4)
    assert (change["sequences_total:finished"], change["http_responses_total:404"]) == (1, 1)
    assert change["time_to_first_token_seconds_count"] == change["request_duration_seconds_bucket:300"] == 1
    assert change["time_between_tokens_seconds_bucket:+Inf"] == 3
    assert babbler.ask("/metrics").headers.get_content_type() == "text/plain"
