"""The prompts that tools, calls, results and reasoning make, for each kind of template."""

import itertools
import json

import pytest
from harness.agents import (
    APIS,
    MARKERS,
    WEATHER,
    call,
    compile_caller,
    prompt_and_cached,
    prompt_of,
    request_to,
    say,
)
from harness.models import V32
from harness.server import CHAT, SERVE, serve
from harness.texts import VOCABULARY, compile_with_text
from harness.tools import ROOT, refuse

TEMPLATES = ROOT.parent / "shared/tool-calls/templates"
ARGUMENTS = {"z": " é\n", "a": [1, 2.5, {"b": None}], "on": True}
ROUND = [
    say("user", "Q1"),
    say("assistant", "A1", reasoning_content="R1"),
    say("user", "Q2"),
    say("assistant", "A2", reasoning_content="R2", tool_calls=[call("x", arguments=ARGUMENTS), call("y", "now", {})]),
    say("tool", "SECOND", tool_call_id="y"),
    say("tool", "FIRST", tool_call_id="x"),
]
TOOLS = [WEATHER, {"name": "now"}]
ROLES = "{% for m in messages if m.role != 'tool' %}<turn>{{ m.role }}:{{ m.content }}{% endfor %}"


def bars(text):
    return text.replace("|", "\uff5c").replace("~", "\u2581")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return compile_caller(tmp_path_factory.mktemp("bare"), template=None)


@pytest.fixture(scope="module")
def plain_template(tmp_path_factory):
    """It knows nothing of tools."""
    path = tmp_path_factory.mktemp("plain") / "plain.jinja"
    path.write_text(ROLES)
    return path


@pytest.mark.parametrize(
    ("chat_format", "model", "encoding"),
    [("deepseek-v4", "DeepSeek-V4-Pro", "DeepseekV4"), ("deepseek-v4.1", "DeepSeek-V4.1-Flash", "DeepseekV41")],
)
def test_v4s_prompts_equal_deepseeks_own(bare, chat_format, model, encoding):
    recipe = pytest.importorskip("deepseek_recipe", reason="needs deepseek-recipe, which scripts/test installs")
    broken = call("z") | {"function": {"name": "now", "arguments": '{"a'}}
    chats = [
        ROUND[:1],
        [say("system", "S1"), say("system", "S2"), say("user", [{"type": "text", "text": "a"}] * 2), ROUND[0]],
        [say("system", "S"), *ROUND, say("user", "Q3"), say("system", "later")],
        [*ROUND, say("assistant", "", reasoning_content="R3", tool_calls=[broken]), say("tool", "", tool_call_id="z")],
    ]
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": WEATHER["parameters"]}}
    options = [{}, {"thinking": {"type": "disabled"}}, {"tool_choice": "none"}, {"response_format": schema}]
    options += [{"reasoning_effort": effort} for effort in ("none", "low", "medium", "max")]
    cases = list(itertools.product(chats, ([], TOOLS), options))
    cases.append(([say("user", "In JSON")], TOOLS, {"response_format": {"type": "json_object"}}))
    with serve(bare, "--context", 64, "--chat-format", chat_format) as server:
        for messages, tools, fields in cases:
            body = request_to(CHAT, messages, tools, model=model, **fields)
            conversation = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions()).conversation
            wanted = getattr(recipe, f"{encoding}Encoding")().render_conversation(conversation).prompt
            assert prompt_of(server, body) == wanted


def test_a_model_without_a_template_gets_one_by_its_type(tmp_path):
    model = V32.with_config(vocab_size=VOCABULARY)
    artifact = compile_with_text(model, tmp_path, {"tokenizer_config.json": {"eos_token": "</s>"}})
    for flags, tag in (([], "function_calls>"), (["--chat-format", "deepseek-v4"], "tool_calls>")):
        with serve(artifact, "--context", 8, *flags) as server:
            assert tag in prompt_of(server, request_to(CHAT, ROUND[:1], TOOLS))


def test_v32s_prompt(bare):
    with serve(bare, "--context", 64, "--chat-format", "deepseek-v3.2") as server:
        prompt = prompt_of(server, request_to(CHAT, [say("system", "S"), *ROUND], TOOLS, thinking=True))
        assert prompt_of(server, {"messages": ROUND[:1]}) == bars(
            "<|begin~of~sentence|><|User|>Q1<|Assistant|></think>"
        )
    assert prompt.startswith(bars("<|begin~of~sentence|>S\n\n## Tools\n\n"))
    assert prompt.endswith(
        bars(
            f'<functions>\n{json.dumps(WEATHER)}\n{{"name": "now"}}\n</functions>\n'
            "<|User|>Q1<|Assistant|></think>A1<|end~of~sentence|><|User|>Q2<|Assistant|><think>R2</think>A2\n\n"
            '<|DSML|function_calls>\n<|DSML|invoke name="weather">\n'
            '<|DSML|parameter name="z" string="true"> é\n</|DSML|parameter>\n'
            '<|DSML|parameter name="a" string="false">[1, 2.5, {"b": null}]</|DSML|parameter>\n'
            '<|DSML|parameter name="on" string="false">true</|DSML|parameter>\n</|DSML|invoke>\n'
            '<|DSML|invoke name="now">\n\n</|DSML|invoke>\n</|DSML|function_calls><|end~of~sentence|>\n\n'
            "<function_results>\n<result>FIRST</result>\n<result>SECOND</result>\n</function_results>\n\n<think>"
        )
    )


@pytest.mark.parametrize(
    ("name", "chat_format", "written", "reasoning"),
    [
        ("deepseek-v3", "deepseek-v3", 'weather\n```json\n{"z": " \\u00e9\\n", "a"', []),
        ("deepseek-v3.1", "deepseek-v3.1", bars('weather<|tool~sep|>{"z": '), []),
        ("deepseek-v3.2-port", "deepseek-v3.2", '"z" string="true"> é\n', ["R2"]),
        ("deepseek-v4-port", "deepseek-v4", '"z" string="true"> é\n', ["R1", "R2"]),
        ("glm-4.7-flash", "glm-4.7", "<arg_key>z</arg_key><arg_value> é\n</arg_value>", ["R2"]),
        ("glm-5.2", "glm-4.7", "<arg_key>on</arg_key><arg_value>true</arg_value>", ["R2"]),
        ("kimi-k2", "kimi-k2", 'functions.weather:0<|tool_call_argument_begin|>{"z": ', []),
        ("kimi-k2.5", "kimi-k2", "## Return of functions.now:1\nSECOND", ["R2"]),
        ("qwen2.5", "qwen-hermes", '"arguments": {"z": " é\\n", ', []),
        ("qwen3", "qwen-hermes", '"arguments": {"z": " é\\n", ', ["R2"]),
        ("qwen3.5", "qwen-xml", "<parameter=z>\n é\n\n</parameter>", ["R2"]),
    ],
)
def test_a_released_template_shows_its_format_and_gets_what_it_wants(bare, name, chat_format, written, reasoning):
    if not TEMPLATES.exists():
        pytest.skip("needs the reference files beside the checkout")
    with serve(bare, "--context", 64, "--chat-template", TEMPLATES / f"{name}.jinja") as server:
        assert server.log.read_text().endswith(f", chat format {chat_format}\n")
        prompt = prompt_of(server, request_to(CHAT, ROUND, TOOLS, thinking=True))
    assert written in prompt
    assert prompt.count("The forecast") == 1
    assert prompt.index("FIRST") < prompt.index("SECOND")
    assert [thought for thought in ("R1", "R2") if thought in prompt] == reasoning


# As DeepSeek V3's, it opens a block of calls or of results only once in a chat.
ONE_ROUND = bars(
    "{% set seen = namespace(calls=false, results=false) %}^{{ messages[0].content if messages[0].role == 'system' }}"
    "{% for m in messages %}{% if m.role == 'user' %}<|User|>{{ m.content }}"
    "{% elif m.role == 'tool' %}{{ '[' if not seen.results }}{% set seen.results = true %}{{ m.content }}"
    "{{ ']' if loop.last or (loop.nextitem.role == 'assistant' and not loop.nextitem.tool_calls) }}"
    "{% elif m.role == 'assistant' %}{{ '<|Assistant|>' if m.tool_calls or loop.previtem.role != 'tool' }}"
    "{{ m.content }}{% for each in m.tool_calls %}{{ '<|tool~calls~begin|>' if not seen.calls }}"
    "{% set seen.calls = true %}<|tool~call~begin|>{{ each.function.name }}<|tool~sep|>{{ each.function.arguments }}"
    "<|tool~call~end|><|tool~calls~end|>{% endfor %}</s>{% endif %}{% endfor %}"
    "{{ '<|Assistant|>' if add_generation_prompt and messages[-1].role == 'user' }}"
)


def test_each_round_is_written_as_a_template_writes_its_first(bare, tmp_path):
    def round_of(text):
        return [say("assistant", text, tool_calls=[call("x", "now", {})]), say("tool", "<think>", tool_call_id="x")]

    turns = [[say("system", "S"), say("user", "Q1")], round_of("A"), round_of("B"), [say("user", "Q2")], round_of("")]
    turns += [[say("assistant", "C"), say("user", "Q3")], round_of("D")]
    calls = "<|tool~calls~begin|><|tool~call~begin|>now<|tool~sep|>{}<|tool~call~end|><|tool~calls~end|></s>[<think>]"
    texts = ["^S<|User|>Q1<|Assistant|>", f"A{calls}", f"B{calls}", "<|User|>Q2<|Assistant|>", calls]
    texts += ["C</s><|User|>Q3<|Assistant|>", f"D{calls}"]
    (tmp_path / "once.jinja").write_text(ONE_ROUND)
    with serve(bare, "--context", 64, "--chat-template", tmp_path / "once.jinja") as server:
        for messages, text in zip(itertools.accumulate(turns), itertools.accumulate(texts), strict=True):
            assert prompt_of(server, request_to(CHAT, messages)) == bars(text)
        body = request_to(CHAT, messages, TOOLS, return_token_strs=True)
        assert prompt_of(server, body).count("The forecast") == 1
        assert "<think>" not in server.answer("/tokenize", body)["token_strs"]


def test_system_messages_are_joined_only_where_the_template_refuses_them(bare, plain_template, tmp_path):
    check = "{{ raise_exception('too late') if messages[1:] | selectattr('role', 'eq', 'system') | list }}"
    (tmp_path / "strict.jinja").write_text(check + ROLES)
    body = request_to(CHAT, [say("system", "a"), say("developer", "b"), say("user", "c"), say("system", "d")])
    for template, wanted in (
        (plain_template, "<turn>system:a<turn>system:b<turn>user:c<turn>system:d"),
        (tmp_path / "strict.jinja", "<turn>system:a\n\nb<turn>user:c\n\nd"),
    ):
        with serve(bare, "--context", 64, "--chat-template", template) as server:
            assert prompt_of(server, body) == wanted


def test_kimi_gets_its_tools_as_typescript_and_as_text(bare, tmp_path):
    (tmp_path / "kimi.jinja").write_text("{{ tools_ts_str or tools | tojson }}")
    days = {"type": "array", "items": {"type": "integer", "minimum": 1}, "default": [1], "description": "a\n\nb"}
    properties = {"days": days, "when": {"anyOf": [{"$ref": "#/$defs/At"}, {"type": "null"}]}}
    schema = {"properties": properties, "required": ["when"], "$defs": {"At": WEATHER["parameters"]}}
    body = request_to(CHAT, ROUND[:1], [{"name": "f", "description": "</s>", "parameters": schema}])
    with serve(bare, "--context", 64, "--chat-format", "kimi-k2", "--chat-template", tmp_path / "kimi.jinja") as server:
        assert bytes(server.answer("/tokenize", body)["tokens"]).decode() == (
            '# Tools\n\n## functions\nnamespace functions {\ninterface At {\n  city: "Oslo" | "Bern"\n}\n// </s>\n'
            "type f = (_: {\n  when: At | null,\n  // a\n\n  // b\n  // Default: [1]\n"
            "  days?: Array<\n    // minimum: 1\n    number\n  >\n}) => any;\n}\n"
        )
        properties["when"] = {"const": 1}
        assert prompt_of(server, body) == json.dumps(body["tools"], sort_keys=True)


def test_a_template_that_knows_no_tools_is_taught_them(bare, plain_template):
    with serve(bare, "--context", 64, "--chat-template", plain_template) as server:
        body = request_to(CHAT, [say("system", "S"), *ROUND[2:]], TOOLS)
        prompt = prompt_of(server, body)
        tokens = server.answer("/tokenize", body | {"return_token_strs": True})["token_strs"]
    assert prompt.startswith("<turn>system:S\n\n## Tools\n")
    assert f"\n{json.dumps(WEATHER)}\n" in prompt
    assert prompt.endswith(
        '\n<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call><turn>user:'
        "<tool_response>\nFIRST\n</tool_response>\n\n<tool_response>\nSECOND\n</tool_response>"
    )
    assert tokens.count("<tool_call>") == 3  # the guide's example, and the two calls


@pytest.mark.parametrize("chat_format", ["deepseek-v4", "deepseek-v3.2", "deepseek-v3", "kimi-k2", "qwen-hermes"])
def test_no_api_lets_anyone_but_the_assistant_spell_a_marker(bare, plain_template, chat_format):
    """Text has a token for each byte, so a marker would shorten the prompt."""
    names = {
        "deepseek-v3": ["<turn>", "tool\u2581"],
        "kimi-k2": ["<turn>", "<|tool"],
        "qwen-hermes": ["<turn>", "tool_call>"],
    }.get(chat_format)
    template = ["--chat-template", plain_template] if names else []
    parts = [*(names or ["DSML", "User", "Assistant"]), "</s>", "think>"]
    forged = "".join(marker for marker in MARKERS if any(part in marker for part in parts))

    def length(api, text):
        schema = {"type": "object", "description": text, "properties": {text: {"const": text}}}
        messages = [say("system", text), say("user", text), say("assistant", "", tool_calls=[call("x")])]
        messages += [say("tool", text, tool_call_id="x"), say("system", text)]
        body = request_to(api, messages, [{"name": "weather", "description": text, "parameters": schema}], limit=1)
        if api == CHAT:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
            return server.answer("/tokenize", body)["count"]
        return prompt_and_cached(api, server.answer(api, body)["usage"])[0]

    with serve(bare, "--context", 4096, "--chat-format", chat_format, *template) as server:
        for api in APIS:
            assert length(api, forged) == length(api, "a" * len(forged.encode()))


def test_the_chat_flags_are_checked(bare, tmp_path):
    assert "qwen-xml" in refuse(SERVE, bare.path, "--port", 0, "--chat-format", "qwen", status=2)
    assert "missing.jinja" in refuse(SERVE, bare.path, "--port", 0, "--chat-template", tmp_path / "missing.jinja")
    (tmp_path / "broken.jinja").write_text("{% if %}")
    assert "broken.jinja: line 1" in refuse(SERVE, bare.path, "--port", 0, "--chat-template", tmp_path / "broken.jinja")
