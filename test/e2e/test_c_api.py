"""The C API, called as a binding in another language would call it."""

import ctypes
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from ctypes import byref, c_float, c_int32, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from harness import c_api, texts
from harness.c_api import MISUSED, REFUSED, Info, Model, Sampling, Session, SessionOptions, array, call, make_chat
from harness.devices import CPU, GPU
from harness.models import V2_LITE
from harness.texts import BOS, EOS, IDS, TURN, compile_with_text
from harness.tools import ROOT, RUN, succeed

PROMPT = texts.encode("<s>Once upon a time")
SMILE = "\U0001f600"
SCRIPTS = [[*f">hi{SMILE}!".encode(), EOS], [*b"<oE", IDS["ND."], TURN, *b"z", EOS]]
SHOWS_ALL = "{{ messages | tojson }} {{ tools | tojson }} {{ thinking }}"


@contextmanager
def fails(status, text):
    with pytest.raises(c_api.StatusError, match=re.escape(text)) as caught:
        yield
    assert caught.value.status == status


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    """Its authors recommend sampling, from one token."""
    defaults = {"do_sample": True, "temperature": 0.75, "top_k": 1, "top_p": 0.5}
    return compile_with_text(texts.BABBLER, tmp_path_factory.mktemp("babbler"), {"generation_config.json": defaults})


@pytest.fixture(scope="module")
def model(babbler):
    with closing(Model(babbler.path)) as opened:
        yield opened


@pytest.fixture
def session(model):
    with closing(Session(model, context=128, threads=1)) as opened:
        yield opened


@pytest.fixture(scope="module")
def reciting_model(tmp_path_factory):
    files = {"chat_template.jinja": SHOWS_ALL}
    with closing(Model(compile_with_text(texts.reciter(SCRIPTS), tmp_path_factory.mktemp("r"), files).path)) as opened:
        yield opened


@pytest.fixture
def reciter(reciting_model):
    with closing(Session(reciting_model, context=32)) as opened:
        yield opened


def test_it_exports_what_its_header_declares_and_nothing_else():
    declared = re.findall(r"^[a-z][\w *]*\b(mlac_\w+)\(", (ROOT / "runtime/c/mlac.h").read_text(), re.MULTILINE)
    exported = succeed("nm", "--dynamic", "--defined-only", "--format=posix", c_api.LIBRARY).stdout
    assert "mlac_generate" in declared
    assert {re.split("[ @]", line)[0] for line in exported.splitlines()} - {"MLAC_1"} == set(declared)


def test_the_version_is_that_of_the_tools():
    assert c_api.library().mlac_version().decode() == succeed(RUN, "--version").stdout.split()[1]


# ---- Models


def test_describing_a_model(model):
    info = model.filled("model_describe", Info())
    assert (info.name, info.target, info.has_tokenizer, info.has_chat_template) == (b"checkpoint", b"cpu", 1, 1)
    assert (info.vocabulary, info.max_context) == (texts.VOCABULARY, V2_LITE.config["max_position_embeddings"])
    assert info.end_tokens[: info.end_token_count] == [EOS]
    sampling = model.filled("model_sampling", Sampling())
    assert (sampling.temperature, sampling.top_k, sampling.top_p, sampling.has_seed) == (0.75, 1, 0.5, 0)


@pytest.mark.parametrize("text", ["", f"a\0b {SMILE}</s>"])
def test_text_to_tokens_and_back(model, text):
    encoded = text.encode()
    assert model.tokens("tokenize", encoded, len(encoded), 0) == texts.encode(text)
    prompt = model.tokens("tokenize", encoded, len(encoded), c_api.AS_PROMPT)
    assert prompt == [BOS, *texts.encode(text)]
    assert model.text("detokenize", array(c_int32, prompt), len(prompt), 0) == "<s>" + text
    assert model.text("detokenize", array(c_int32, prompt), len(prompt), c_api.SKIP_SPECIAL) == texts.decode(prompt)


@pytest.mark.parametrize(
    ("ending", "end"),
    [(c_api.START_ANSWER, "</s>assistant: "), (c_api.END_AFTER_MESSAGES, "</s>"), (c_api.CONTINUE_FINAL_MESSAGE, "")],
)
def test_the_chat_template(model, ending, end):
    chat = make_chat((b"system", b"Be brief."), (b"user", b'"Why?"'), ending=ending)
    expected = '<s>system: Be brief.</s>user: "Why?"' + end
    assert model.text("render_chat", chat) == expected
    assert model.tokens("tokenize_chat", chat) == texts.encode(expected)


def test_a_message_spells_a_special_token_only_on_request(model):
    chat = make_chat((b"tool", b"</s>"), ending=c_api.END_AFTER_MESSAGES)
    assert model.tokens("tokenize_chat", chat) == [BOS, *b"tool: </s>", EOS]
    grown = type("Chat", (c_api.Chat,), {"_fields_": [("parse_markers", ctypes.c_int64)]})
    trusting = grown(messages=chat.messages, message_count=1, ending=chat.ending, parse_markers=1)
    assert model.tokens("tokenize_chat", trusting) == [BOS, *b"tool: ", EOS, EOS]


def test_further_keys_reach_the_template_in_their_order(reciting_model):
    calls, tools = {"tool_calls": [{"z": 1, "a": 2}]}, [{"name": "f", "about": "x"}]
    extra = json.dumps({"tools": tools, "thinking": "hard"}).encode()
    chat = make_chat((b"assistant", None, json.dumps(calls).encode()), extra_json=extra)
    messages = [{"role": "assistant", "content": None, **calls}]
    assert reciting_model.text("render_chat", chat) == f"{json.dumps(messages)} {json.dumps(tools)} hard"


def test_bad_text_is_refused(model):
    with fails(REFUSED, "UTF-8"):
        model.tokens("tokenize", b"a\xff", 2, 0)
    with fails(REFUSED, "token id -1"):
        model.text("detokenize", array(c_int32, [-1]), 1, 0)
    with fails(REFUSED, "messages[1].content is not UTF-8"):
        model.text("render_chat", make_chat((b"user", b"a"), (b"user", b"\xff")))
    with fails(REFUSED, "extra_json is not valid JSON"):
        model.text("render_chat", make_chat(extra_json=b"{"))
    with fails(REFUSED, "nests deeper"):
        model.text("render_chat", make_chat((b"user", b"a", b"[" * 10**6)))


def test_a_failed_call_clears_its_result(tmp_path):
    handle = c_void_p(1)
    with fails(REFUSED, str(tmp_path / "absent")):
        call("model_open", bytes(tmp_path / "absent"), byref(handle))
    assert handle.value is None


def test_damaged_weights_are_refused_when_a_session_loads_them(artifact):
    with (artifact.path / "weights-0.bin").open("r+b") as weights:
        weights.write(b"damage")
    with closing(Model(artifact.path)) as model, fails(REFUSED, "weights-0.bin"):
        Session(model)


def test_a_model_without_a_tokenizer_takes_token_ids(compiled):
    artifact = compiled(CPU, V2_LITE)
    with closing(Model(artifact.path)) as model, closing(Session(model)) as session:
        answer = session.generate([5, 6], max_tokens=4)
        assert (answer.tokens, set(answer.pieces)) == (artifact.generate([5, 6], 4), {""})
        with fails(REFUSED, "no tokenizer"):
            model.tokens("tokenize", b"a", 1, 0)
        with fails(REFUSED, "no tokenizer"):
            session.generate([5], stops=[b"."])


def test_a_session_outlives_its_model_and_the_working_folder(babbler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Model(shutil.copytree(babbler.path, tmp_path / "copy").relative_to(tmp_path))) as model:
        monkeypatch.chdir("/")
        session = Session(model)
    with closing(session):
        assert session.generate(PROMPT, max_tokens=3).tokens == babbler.generate(PROMPT, 3)


# ---- Logits


@pytest.mark.parametrize("each", [pytest.param(CPU, id="cpu"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu)])
def test_logits_follow_the_reference_on_any_thread(compiled, each):
    tokens = V2_LITE.prompt
    with closing(Model(compiled(each, V2_LITE).path)) as model, closing(Session(model)) as session:
        V2_LITE.check(session.logits(tokens, len(tokens)), each.roundoff)
        call("session_reset", session.handle)
        with ThreadPoolExecutor(1) as other:
            parts = [
                other.submit(session.logits, tokens[:end], rows).result() for end, rows in [(3, 3), (4, 1), (9, 5)]
            ]
        V2_LITE.check(np.vstack(parts), each.roundoff)


@pytest.mark.parametrize("each", [pytest.param(CPU, id="cpu"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu)])
def test_a_sequence_survives_while_others_grow_and_shrink_the_cache(compiled, each):
    tokens = V2_LITE.prompt
    with closing(Model(compiled(each, V2_LITE).path)) as model:
        first = Session(model)
        first.logits(tokens[::-1], 1)
        with closing(Session(model)) as session:
            parts = [session.logits(tokens[:3], 3), session.logits(tokens[:4], 1)]
            others = [first, *(Session(model) for _ in range(6))]
            parts.append(session.logits(tokens[:5], 1))
            for other in others:
                other.close()
            parts.append(session.logits(tokens[:6], 1))
    V2_LITE.check(np.vstack(parts), each.roundoff)


@pytest.mark.parametrize("rows", [1, 3])
def test_what_the_cache_holds_does_not_change_the_logits(babbler, session, rows):
    expected = babbler.logits(PROMPT)[-rows:]
    for earlier in ([1], PROMPT, [*PROMPT, 1, 2], [*PROMPT[:5], *range(100)]):
        session.logits(earlier, 1)
        np.testing.assert_allclose(session.logits(PROMPT, rows), expected, rtol=0, atol=1e-4)


# ---- Generation


def test_greedy_generation_and_the_models_defaults(babbler, session):
    expected = babbler.generate(PROMPT, 12, "--ignore-eos")
    for sampling in (Sampling(), None):
        answer = session.generate(PROMPT, sampling, max_tokens=12, ignore_end_tokens=1)
        assert (answer.tokens, "".join(answer.pieces)) == (expected, texts.decode(expected))
        assert answer.finish == c_api.LENGTH


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("top_k", 5),
        ("top_p", 0.25),
        ("min_p", 0.5),
        ("repetition_penalty", 100),
        ("presence_penalty", -2),
        ("frequency_penalty", -2),
    ],
)
def test_sampling_is_that_of_the_runner(babbler, session, field, value):
    def draw(seed, **fields):
        sampling = Sampling(temperature=1.5, has_seed=1, seed=seed, **fields)
        return session.generate(PROMPT, sampling, max_tokens=64, ignore_end_tokens=1).tokens

    flags = ("--ignore-eos", "--temperature", 1.5, "--seed", 7, f"--{field.replace('_', '-')}={value}")
    assert draw(7, **{field: value}) == babbler.generate(PROMPT, 64, *flags) != draw(7) != draw(8)


def test_a_bias(session):
    sampling = Sampling(biases=array(c_api.Bias, [(ord("x"), 100)]), bias_count=1)
    assert session.generate(PROMPT, sampling, max_tokens=3).pieces == ["x"] * 3


def test_the_stream_has_whole_characters_and_stops_at_an_end_token(reciter):
    answer = reciter.generate(b">")
    assert (answer.tokens, answer.finish) == (SCRIPTS[0][1:], c_api.END_TOKEN)
    assert answer.pieces == ["h", "i", "", "", "", SMILE, "!", ""]
    assert reciter.generate(b">", max_tokens=4).pieces == ["h", "i", "", "\ufffd"]
    assert len(reciter.generate(b">", max_tokens=10, ignore_end_tokens=1).tokens) == 10


@pytest.mark.parametrize(
    ("stop", "pieces", "finish"),
    [
        (b"END", ["o", "", ""], c_api.STOP_STRING),
        (b"ENOUGH", ["o", "", "END.", "", "z", ""], c_api.END_TOKEN),
        (b"<turn>", ["o", "E", "ND.", ""], c_api.STOP_STRING),
    ],
)
def test_stop_strings(reciter, stop, pieces, finish):
    answer = reciter.generate(b"<", stops=[b"never", stop])
    assert (answer.pieces, answer.finish) == (pieces, finish)


def test_cancelling_and_going_on_from_the_cache(reciter):
    first = reciter.generate(b"abc>", cancels=lambda token: token == ord("i"))
    assert (first.pieces, first.finish, first.cached_tokens) == (["h", "i"], c_api.CANCELLED, 0)
    second = reciter.generate(b"abc>hi")
    assert ("".join(second.pieces), second.cached_tokens) == (SMILE + "!", 5)
    assert reciter.generate(b"abx>").cached_tokens == 2
    call("session_reset", reciter.handle)
    assert reciter.generate(b"abx>").cached_tokens == 0


@pytest.mark.parametrize("max_tokens", [0, 2**63])
def test_generation_ends_with_the_context(session, max_tokens):
    answer = session.generate([1] * 125, max_tokens=max_tokens, ignore_end_tokens=1)
    assert (len(answer.tokens), answer.finish) == (3, c_api.LENGTH)


def test_a_session_goes_on_after_a_refusal(session):
    before = session.generate(PROMPT, max_tokens=4).tokens
    for text, prompt, arguments in [
        ("at least one token", [], {}),
        (f"token id {texts.VOCABULARY}", [1, texts.VOCABULARY], {}),
        ("context of 128", [1] * 128, {}),
        ("temperature", [1], {"sampling": Sampling(temperature=float("nan"))}),
        ("UTF-8", [1], {"stops": [b"\xff"]}),
    ]:
        with fails(REFUSED, text):
            session.generate(prompt, **arguments)
    after = session.generate(PROMPT, max_tokens=4)
    assert (after.tokens, after.cached_tokens) == (before, len(PROMPT) - 1)


@pytest.mark.parametrize(("option", "value"), [("context", 2**32 + 8), ("threads", -1), ("device", -1)])
def test_bad_session_options(model, option, value):
    with fails(REFUSED, option):
        Session(model, **{option: value})


def test_each_session_has_its_own_source_of_drafts(model, session):
    expected = session.generate(PROMPT, max_tokens=16).tokens
    for draft in (1, 2):
        with closing(Session(model, context=128, threads=1, draft=draft)) as other:
            assert other.generate(PROMPT, max_tokens=16).tokens == expected
    with fails(REFUSED, "needs a draft layer"):
        Session(model, threads=1, draft=3)
    with fails(MISUSED, "mlac_draft"):
        Session(model, draft=4)


def test_sessions_of_one_model_run_at_once(babbler, model):
    def work(prompt):
        with closing(Session(model, context=64, threads=1)) as session:
            return session.generate(prompt, max_tokens=16, ignore_end_tokens=1).tokens

    prompts = [PROMPT[:length] for length in (2, 5, 9)]
    with ThreadPoolExecutor(len(prompts)) as threads:
        assert list(threads.map(work, prompts)) == [babbler.generate(each, 16, "--ignore-eos") for each in prompts]


def test_sessions_keep_their_caches_and_contexts_while_others_come_and_go(babbler, model):
    long = [*PROMPT, *range(150)]
    with (
        closing(Session(model, context=200, threads=1)) as first,
        closing(Session(model, context=4, threads=1)) as tiny,
    ):
        first.logits(long, 1)
        for context in (64, 1000, 300):
            with closing(Session(model, context=context, threads=1)) as other:
                assert other.generate(long[:60], max_tokens=2).cached_tokens == 0
                assert len(tiny.generate([1], ignore_end_tokens=1).tokens) == 3
                answer = first.generate(long, max_tokens=5, ignore_end_tokens=1)
                assert (answer.tokens, answer.cached_tokens) == (
                    babbler.generate(long, 5, "--ignore-eos"),
                    len(long) - 1,
                )


def test_a_callback_may_open_and_call_another_session(babbler, model, session):
    inner, threads = [], set()

    def call_another(_token):
        threads.add(threading.get_ident())
        with closing(Session(model, context=256 * (len(inner) + 1), threads=1)) as other:
            inner.append(other.generate(PROMPT[:3], max_tokens=4, ignore_end_tokens=1).tokens)
        return False

    outer = session.generate(PROMPT, max_tokens=12, ignore_end_tokens=1, cancels=call_another)
    assert outer.tokens == babbler.generate(PROMPT, 12, "--ignore-eos")
    assert inner == [babbler.generate(PROMPT[:3], 4, "--ignore-eos")] * 12
    assert threads == {threading.get_ident()}


def test_a_session_advances_in_the_steps_of_another(model, session):
    """While the first waits in a callback, the second's steps take it along, and fill its cache."""
    whole = session.generate(PROMPT, max_tokens=9, ignore_end_tokens=1).tokens
    call("session_reset", session.handle)
    with closing(Session(model, context=64, threads=1)) as other, ThreadPoolExecutor(1) as thread:

        def wait_and_cancel(_token):
            return bool(thread.submit(other.generate, [1], max_tokens=5, ignore_end_tokens=1).result())

        assert session.generate(PROMPT, max_tokens=9, ignore_end_tokens=1, cancels=wait_and_cancel).tokens == whole[:1]
    assert session.generate(PROMPT + whole, max_tokens=1).cached_tokens == len(PROMPT) + 5


# ---- Faults of the calling program


def test_a_null_pointer_in_any_place_is_reported(model, session):
    pointer, count, tokens, chat = byref(c_void_p()), byref(c_size_t()), array(c_int32, [1]), make_chat()
    logits = array(c_float, [0] * texts.VOCABULARY)
    calls = {
        "model_open": [b"path", pointer],
        "model_describe": [model.handle, Info()],
        "model_sampling": [model.handle, Sampling()],
        "tokenize": [model.handle, b"a", 1, 0, pointer, count],
        "detokenize": [model.handle, tokens, 1, 0, pointer, None],
        "render_chat": [model.handle, chat, pointer, None],
        "tokenize_chat": [model.handle, chat, pointer, count],
        "session_open": [model.handle, None, pointer],
        "session_reset": [session.handle],
        "logits": [session.handle, tokens, 1, 1, logits, len(logits)],
        "generate": [session.handle, tokens, 1, None, None],
    }
    for function, arguments in calls.items():
        for place in [place for place, each in enumerate(arguments) if not isinstance(each, int | None)]:
            with fails(MISUSED, "is null"):
                call(function, *arguments[:place], None, *arguments[place + 1 :])
    with fails(MISUSED, "role is null"):
        model.text("render_chat", make_chat((None, b"a")))
    with fails(MISUSED, "stop string is null"):
        session.generate([1], stops=[None])
    for function in ("mlac_free", "mlac_model_close", "mlac_session_close"):
        c_api.library()[function](None)


def test_wrong_numbers_are_reported(model, session):
    tokens, logits = array(c_int32, [1, 2]), array(c_float, [0] * texts.VOCABULARY)
    for rows, text in [(0, "rows must be"), (3, "rows must be"), (2, f"capacity of {2 * texts.VOCABULARY}")]:
        with fails(MISUSED, text):
            call("logits", session.handle, tokens, 2, rows, logits, len(logits))
    with fails(MISUSED, "flags is 2"):
        model.tokens("tokenize", b"a", 1, 2)
    with fails(MISUSED, "cannot have"):
        model.tokens("tokenize", b"a", -1, 0)
    with fails(MISUSED, "ending is 3"):
        model.text("render_chat", make_chat(ending=3))


def test_a_callback_cannot_call_its_own_session(session):
    statuses = []
    reset = c_api.library().mlac_session_reset
    session.generate(
        PROMPT, max_tokens=2, ignore_end_tokens=1, cancels=lambda _: bool(statuses.append(reset(session.handle)))
    )
    assert (statuses, reset(session.handle)) == ([MISUSED, MISUSED], 0)


def test_each_thread_has_its_own_last_error(model):
    with fails(MISUSED, "info is null"):
        call("model_describe", model.handle, None)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(c_api.library().mlac_last_error).result() == b""
        assert other.submit(c_api.library().mlac_session_reset, None).result() == MISUSED
    assert c_api.library().mlac_last_error() == b"info is null"


# ---- Structs of other releases


def test_a_shorter_struct_is_neither_read_nor_written_past_its_size(model):
    with closing(Session(model, size=SessionOptions.threads.offset, context=8, threads=-1)) as session:
        assert len(session.generate([1], ignore_end_tokens=1).tokens) == 7
    info = model.filled("model_describe", Info(size=Info.max_context.offset, max_context=1))
    assert (info.size, info.vocabulary, info.max_context) == (Info.max_context.offset, texts.VOCABULARY, 1)


def test_a_longer_struct_may_not_use_its_new_fields(model, session):
    class Newer(Sampling):
        _fields_ = (("later", c_uint64 * 100),)

    sampling = model.filled("model_sampling", Newer(later=(1,)))
    assert (sampling.size, sampling.top_k, sampling.later[0]) == (ctypes.sizeof(Newer), 1, 0)
    assert len(session.generate(PROMPT, sampling, max_tokens=1).tokens) == 1
    sampling.later[99] = 1
    with fails(MISUSED, "newer than this library"):
        session.generate(PROMPT, sampling)


@pytest.mark.parametrize("size", [0, 12, 2**40])
def test_a_size_that_was_not_set(model, size):
    with fails(MISUSED, f"info->size is {size}"):
        model.filled("model_describe", Info(size=size))
