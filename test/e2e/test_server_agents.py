"""Tool calls, reasoning and structured output in the three APIs. test/unit/AnswerParserTest.cpp has the syntaxes."""

import json
import re

import pytest
from harness.agents import (
    APIS,
    CITY,
    FORMATS,
    MESSAGES,
    RESPONSES,
    SCRIPTS,
    WEATHER,
    call,
    compile_caller,
    events_of,
    prompt_and_cached,
    request_to,
    say,
    text_and_calls,
)
from harness.schemas import require_valid
from harness.server import CHAT, COMPLETIONS, serve

anthropic, openai = (
    pytest.importorskip(name, reason=f"needs the {name} package, which scripts/test installs")
    for name in ("anthropic", "openai")
)

CONTEXT = 1024
ASK = [say("user", "1")]
CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "Bern"})]
EACH_API = pytest.mark.parametrize("api", APIS)
WHOLE_AND_STREAMED = pytest.mark.parametrize("streams", [False, True])


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return compile_caller(tmp_path_factory.mktemp("caller"))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return compile_caller(tmp_path_factory.mktemp("bare"), template=None)


@pytest.fixture(scope="module")
def server(caller):
    with serve(caller, "--context", CONTEXT, "--max-body", "4MiB") as started:
        yield started


@pytest.fixture(scope="module")
def sdks(server):
    with openai.DefaultHttpxClient(trust_env=False) as one, anthropic.DefaultHttpxClient(trust_env=False) as other:
        yield (
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, http_client=one),
            anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0, http_client=other),
        )


def checked(reply):
    """The clients themselves overlook a field that is missing or of the wrong type."""
    return type(reply).model_validate(reply.to_dict())


def arguments_of(api, **fields):
    """For an SDK, which may lack a field for the temperature."""
    body = request_to(api, ASK, [WEATHER | {"strict": False}], **fields)
    return {"model": "any", "extra_body": {"temperature": body.pop("temperature")}, **body}


@WHOLE_AND_STREAMED
def test_openais_sdk_finishes_a_round_in_chat(sdks, streams):
    def ask(arguments):
        if not streams:
            return checked(sdks[0].chat.completions.create(**arguments)).choices[0]
        with sdks[0].chat.completions.stream(**arguments) as stream:
            return stream.get_final_completion().choices[0]

    arguments = arguments_of(CHAT)
    first = ask(arguments)
    message = first.message
    assert (message.reasoning_content, message.content, first.finish_reason) == ("Look.", "Let me.", "tool_calls")
    assert [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls] == CALLS
    results = [say("tool", "mild", tool_call_id=each.id) for each in message.tool_calls]
    last = ask(arguments | {"messages": [*ASK, message.to_dict(), *results]})
    assert (last.message.content, last.message.tool_calls, last.finish_reason) == ("It is mild.", None, "stop")


@WHOLE_AND_STREAMED
def test_openais_sdk_finishes_a_round_in_responses(sdks, streams):
    def ask(arguments):
        if not streams:
            return checked(sdks[0].responses.create(**arguments))
        with sdks[0].responses.stream(**arguments) as stream:
            numbers = [event.sequence_number for event in stream]
            assert numbers == list(range(len(numbers)))
            return stream.get_final_response()

    arguments = arguments_of(RESPONSES)
    first = ask(arguments)
    thoughts, _, *calls = first.output
    assert (thoughts.content[0].text, first.output_text, first.status) == ("Look.", "Let me.", "completed")
    assert [(each.name, json.loads(each.arguments)) for each in calls] == CALLS
    results = [{"type": "function_call_output", "call_id": each.call_id, "output": "mild"} for each in calls]
    assert ask(arguments | {"input": [*ASK, *first.output, *results]}).output_text == "It is mild."


@WHOLE_AND_STREAMED
def test_anthropics_sdk_finishes_a_round(sdks, streams):
    def ask(arguments):
        if not streams:
            return checked(sdks[1].messages.create(**arguments))
        with sdks[1].messages.stream(**arguments) as stream:
            return stream.get_final_message()

    arguments = arguments_of(MESSAGES)
    first = ask(arguments)
    thoughts, text, *calls = first.content
    assert (thoughts.thinking, text.text, first.stop_reason) == ("Look.", "Let me.", "tool_use")
    assert [(each.name, each.input) for each in calls] == CALLS
    counted = sdks[1].messages.count_tokens(**{key: arguments[key] for key in ("model", "messages", "tools")})
    assert counted.input_tokens == first.usage.input_tokens + first.usage.cache_read_input_tokens
    results = [{"type": "tool_result", "tool_use_id": each.id, "content": "mild"} for each in calls]
    last = ask(arguments | {"messages": [*ASK, say("assistant", first.content), say("user", results)]})
    assert (last.content[0].text, last.stop_reason) == ("It is mild.", "end_turn")


@EACH_API
def test_arguments_stream_as_they_come(server, api):
    assert json.dumps('{"city": "Os') in json.dumps(events_of(server, api, request_to(api, ASK, [WEATHER])))


@EACH_API
def test_a_malformed_call_is_text_and_a_cut_one_is_not(server, api):
    malformed = server.answer(api, request_to(api, [say("user", "2")], [WEATHER]))
    assert text_and_calls(api, malformed) == (SCRIPTS["2"].replace("|", ""), [])
    cut = server.answer(api, request_to(api, ASK, [WEATHER], limit=6))
    assert text_and_calls(api, cut) == ("Let me.", CALLS[:1])
    assert {CHAT: '"length"', MESSAGES: '"max_tokens"', RESPONSES: '"incomplete"'}[api] in json.dumps(cut)


@EACH_API
def test_a_client_may_want_no_call_or_only_one(server, api):
    none = {"tool_choice": {"type": "none"} if api == MESSAGES else "none"}
    assert text_and_calls(api, server.answer(api, request_to(api, ASK, [WEATHER], **none)))[1] == []
    one = {"parallel_tool_calls": False}
    if api == MESSAGES:
        one = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    answer = server.answer(api, request_to(api, ASK, [WEATHER], **one))
    assert text_and_calls(api, answer)[1] == CALLS[:1]
    assert answer["usage"]["completion_tokens" if api == CHAT else "output_tokens"] == 6


def test_codexs_kinds_of_tool(server):
    patch = {"type": "custom", "name": "patch", "format": {"type": "grammar", "definition": "start: /.+/"}}
    tools = [{"type": "web_search"}, {"type": "namespace", "name": "files", "tools": [patch]}]
    body = {"input": "4", "tools": tools, "temperature": 0}
    [item] = [event["item"] for event in events_of(server, RESPONSES, body) if event["type"].endswith("item.done")]
    assert [item[key] for key in ("type", "namespace", "name", "input")] == [
        "custom_tool_call",
        "files",
        "patch",
        "a\nb",
    ]
    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "done"}
    last = server.answer(RESPONSES, body | {"input": [say("user", "4"), item, result]})
    assert text_and_calls(RESPONSES, last) == ("It is mild.", [])


CLOSED_CITY = CITY | {"additionalProperties": False}
SETTING = {
    "type": "object",
    "properties": {"zip": {"enum": ["10001", "true"]}, "on": {"type": "boolean"}, "at": CLOSED_CITY},
    "required": ["zip", "on", "at"],
    "additionalProperties": False,
}
STRICT_TOOLS = [WEATHER | {"parameters": CLOSED_CITY}, {"name": "set", "parameters": SETTING, "strict": True}]


@pytest.mark.parametrize("chat_format", FORMATS)
def test_a_model_that_must_call_does_so_by_the_schema(caller, chat_format):
    choices = {
        CHAT: {"tool_choice": {"type": "function", "function": {"name": "set"}}},
        MESSAGES: {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        RESPONSES: {"tool_choice": "required", "parallel_tool_calls": False},
    }
    calls = []
    with serve(caller, "--context", 2 * CONTEXT, "--chat-format", chat_format) as server:
        for seed, (api, choice) in enumerate([*choices.items()] * 2):
            body = request_to(api, [say("user", "?")], STRICT_TOOLS, CONTEXT, temperature=50, seed=seed, **choice)
            text, [(name, arguments)] = text_and_calls(api, server.answer(api, body))
            assert not text
            assert name == "set" or api != CHAT
            calls.append((arguments, SETTING if name == "set" else CLOSED_CITY))
    require_valid(calls)


def test_a_strict_tool_mends_a_call_and_leaves_text_free(server):
    tools = [STRICT_TOOLS[0] | {"strict": True}]
    answer = server.answer(CHAT, request_to(CHAT, [say("user", "2")], tools, CONTEXT, parallel_tool_calls=False))
    [(_, arguments)] = text_and_calls(CHAT, answer)[1]
    assert arguments in ({"city": "Oslo"}, {"city": "Bern"})
    assert text_and_calls(CHAT, server.answer(CHAT, request_to(CHAT, [say("user", "3")], tools))) == ("It is mild.", [])


def with_schema(api, schema):
    if api == CHAT:
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    return {"output_config" if api == MESSAGES else "text": {"format": {"type": "json_schema", "schema": schema}}}


@EACH_API
def test_an_answer_keeps_to_its_schema_in_its_order(server, api):
    text, _ = text_and_calls(api, server.answer(api, request_to(api, ASK, limit=CONTEXT, **with_schema(api, SETTING))))
    require_valid([(json.loads(text), SETTING)])
    assert list(json.loads(text)) == ["zip", "on", "at"]


@pytest.mark.parametrize(
    ("kind", "value"), [("choice", ["  yes", "no"]), ("regex", "  yes|no"), ("grammar", 'root ::= "  yes" | "no"')]
)
def test_vllms_constraints(server, kind, value):
    for fields in ({f"guided_{kind}": value}, {"structured_outputs": {kind: value}}):
        fields |= {"n": 16, "temperature": 50, "seed": 1}
        texts = [each["text"] for each in server.answer(COMPLETIONS, {"prompt": "a", **fields})["choices"]]
        texts += [each["message"]["content"] for each in server.answer(CHAT, {"messages": ASK, **fields})["choices"]]
        assert set(texts) == {"  yes", "no"}


def test_a_constraint_waits_for_the_reasoning_that_the_prompt_has_opened(caller, tmp_path):
    (tmp_path / "opens.jinja").write_text("{{ messages[0].content }}{{ '<think>' if opens }}")
    with serve(caller, "--context", 64, "--chat-template", tmp_path / "opens.jinja") as server:
        body = {"messages": [say("user", "<think>")], "guided_choice": ["no"], "logit_bias": {ord("x"): 100}}
        body |= {"max_tokens": 3, "temperature": 0}
        assert server.complete(**body)["message"]["content"] == "no"
        assert server.complete(**body, chat_template_kwargs={"opens": True})["message"]["reasoning_content"] == "xxx"


def refusal(server, api, body, status=400, **headers):
    response = server.ask(api, body, headers)
    if api != MESSAGES:
        return response.error(status)["message"]
    assert (response.status, response.json["type"]) == (status, "error")
    return f"{response.json['error']['type']}: {response.json['error']['message']}"


UNENFORCEABLE = {"type": "object", "properties": {"a": {"not": {"pattern": "b"}}}}


@EACH_API
@pytest.mark.parametrize(
    ("messages", "tools", "cause"),
    [
        ([*ASK, say("tool", "a", tool_call_id="lost")], [], '"lost"'),
        ([*ASK, say("assistant", "", tool_calls=[call("x", "a" * 129)])], [], "limit of 128 bytes"),
        (ASK, [WEATHER, WEATHER], r"tools\[1\].*another tool"),
        (ASK, [WEATHER | {"name": "a b"}], r"tools\[0\].*name"),
        (ASK, [WEATHER | {"parameters": []}], r"tools\[0\].*must be an object"),
        (ASK, [WEATHER | {"parameters": {"type": "string"}}], r"tools\[0\].*\.type"),
        (ASK, [WEATHER | {"parameters": {"properties": {"a": 1}}}], r"tools\[0\].*properties\.a"),
        (ASK, [WEATHER | {"parameters": UNENFORCEABLE, "strict": True}], r"`tools`.*\bnot\b"),
    ],
)
def test_a_bad_tool_or_result_is_named(server, api, messages, tools, cause):
    assert re.search(cause, refusal(server, api, request_to(api, messages, tools)))


@EACH_API
def test_a_bad_schema_a_wrong_choice_and_an_image_are_named(server, api):
    assert re.search(r"schema`.*\bnot\b", refusal(server, api, request_to(api, ASK, **with_schema(api, UNENFORCEABLE))))
    choice = {"type": "tool" if api == MESSAGES else "function", "name": "other", "function": {"name": "other"}}
    assert '"other"' in refusal(server, api, request_to(api, ASK, [WEATHER], tool_choice=choice))
    kind = {CHAT: "image_url", MESSAGES: "image", RESPONSES: "input_image"}[api]
    body = request_to(api, []) | {"input" if api == RESPONSES else "messages": [say("user", [{"type": kind}])]}
    assert f'[0].content[0].type` is "{kind}"' in refusal(server, api, body)


def test_the_sizes_of_tools_and_schemas_are_limited(server):
    large = CITY | {"description": "a" * (2 << 20)}
    assert "2.00 MiB in all" in refusal(server, CHAT, request_to(CHAT, ASK, [WEATHER | {"parameters": large}]))
    assert "limit of 1.00 MiB" in refusal(server, CHAT, request_to(CHAT, ASK, **with_schema(CHAT, large)))


def test_only_a_strict_tools_schema_must_be_enforceable(server):
    body = request_to(CHAT, [say("user", "2")], [WEATHER | {"parameters": UNENFORCEABLE}], 4, tool_choice="required")
    assert server.ask(CHAT, body).status == 200


def test_a_value_loses_only_the_padding_that_its_own_grammar_allows(caller):
    def tool(schema, strict=False):
        return {"name": "pad", "strict": strict, "parameters": {"properties": {"a": schema}, "required": ["a"]}}

    def body(*tools, **fields):
        return request_to(CHAT, [say("user", "5")], tools, parallel_tool_calls=False, **fields)

    def value(*tools, **fields):
        return text_and_calls(CHAT, server.answer(CHAT, body(*tools, **fields)))[1][0][1]["a"]

    members, spaced = {"enum": [", ", ";"]}, {"type": "string", "pattern": "^[ ,]+$"}
    with serve(caller, "--context", CONTEXT, "--chat-format", "glm-4.7") as server:
        assert value(tool(members, strict=True)) == ", "
        assert value(tool(members), STRICT_TOOLS[1]) == " , "
        assert value(tool(members), tool_choice="required") == ", "
        assert value(tool(members), WEATHER | {"parameters": UNENFORCEABLE}, tool_choice="required") == " , "
        assert value(tool(spaced), tool_choice="required") == " , "
        assert "white space" in refusal(server, CHAT, body(tool(spaced, strict=True)))
        assert server.ask(CHAT, body(tool({"pattern": r"^[a-z.]+\.\d$"}, strict=True))).status == 200


def test_nothing_is_stored(server):
    assert "previous_response_id" in refusal(server, RESPONSES, {"input": "a", "previous_response_id": "resp_1"})


@EACH_API
def test_the_length_shrinks_and_a_long_prompt_makes_clients_compact(server, api):
    def body(length):
        return request_to(api, [say("user", "1".rjust(length - len("_user:")))], limit=32000)

    usage = server.answer(api, body(CONTEXT - 2))["usage"]
    assert usage["completion_tokens" if api == CHAT else "output_tokens"] == 2
    error = server.ask(api, body(CONTEXT))
    assert (error.status, error.json["error"]["code"]) == (400, "context_length_exceeded")
    words = f"prompt is too long: {CONTEXT} tokens > {CONTEXT - 1} maximum"
    assert (words if api == MESSAGES else f"maximum context length is {CONTEXT}") in error.text


def test_anthropics_key_and_errors(caller, server):
    body = request_to(MESSAGES, ASK)
    assert refusal(server, MESSAGES, b"", 413, **{"Content-Length": 1 << 30}).startswith("request_too_large")
    assert refusal(server, MESSAGES, b"{").startswith("invalid_request_error")
    with serve(caller, "--context", 64, "--api-key", "sesame") as locked:
        assert refusal(locked, MESSAGES, body, 401, **{"x-api-key": "sesam"}).startswith("authentication_error")
        assert locked.ask(MESSAGES, body, {"x-api-key": "sesame"}).status == 200


def test_anthropics_stop_sequences_and_prefills(server):
    answer = server.answer(
        MESSAGES, request_to(MESSAGES, [say("user", "a"), say("assistant", "3")], stop_sequences=["mi"])
    )
    assert (answer["content"][0]["text"], answer["stop_reason"], answer["stop_sequence"]) == (
        "It is ",
        "stop_sequence",
        "mi",
    )


def test_the_log_has_a_line_for_each_request_and_none_of_its_text(caller):
    with serve(caller, "--context", 256) as server:
        body = request_to(CHAT, [say("user", "private 3")], **{"odd\nfield": "private"})
        for fields in ({}, {"stream": True}, {"temperature": "private"}):
            server.ask(CHAT, body | fields)
        lines = server.log.read_text().splitlines()[1:]
    served = r"POST /v1/chat/completions 200: 15 prompt tokens, 0 cached, 3 generated, first after [\d.]+ s, "
    wanted = [r"warning: ignoring the field `odd\\nfield` in requests", *[served + r"[\d.]+ s in all"] * 2]
    for line, pattern in zip(lines, [*wanted, r"POST /v1/chat/completions 400: [\d.]+ s in all"], strict=True):
        assert re.fullmatch("mlac-serve: " + pattern, line)


@EACH_API
def test_an_agents_turns_hit_the_prefix_cache(bare, api):
    """With V4's template, which would move each later system message to the front."""
    messages = [say("system", "Be careful. " * 100), say("user", "Mend the build.")]
    with serve(bare, "--context", 8192, "--chat-format", "deepseek-v4") as server:
        for turn in range(20):
            billing = {"system": [{"type": "text", "text": f"x-anthropic-billing-header: turn={turn};"}]}
            body = request_to(api, messages, [WEATHER], limit=1, **(billing if api == MESSAGES else {}))
            prompt, cached = prompt_and_cached(api, server.answer(api, body)["usage"])
            assert cached >= 0.9 * prompt if turn else cached == 0
            answer = say("assistant", "", reasoning_content="Hm.", tool_calls=[call(f"c{turn}", arguments={})])
            messages += [answer, say("tool", "ok", tool_call_id=f"c{turn}")]
            if api != CHAT and turn % 3 == 0:
                messages.append(say("system", "Go on."))
