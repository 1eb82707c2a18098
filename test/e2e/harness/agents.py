"""A model that reasons and calls tools by script, and one conversation in the words of each API."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from harness.devices import Artifact
from harness.server import CHAT, Json, Server
from harness.texts import BABBLER, WORDS, compile_with_text, reciter, spelling_of_bytes, tokenizer

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
APIS = [CHAT, MESSAGES, RESPONSES]
FORMATS = [
    *(f"deepseek-{version}" for version in ("v3", "v3.1", "v3.2", "v4", "v4.1")),
    *("glm-4.7", "kimi-k2", "qwen-hermes", "qwen-xml"),
]

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Bern"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The forecast", "parameters": CITY}

# The tokens that follow a prompt's last character. A bar divides them.
SCRIPTS = {
    "1": '<think>Lo|ok.</thi|nk>Let me.\n<tool|_call>\n{"name": "weather", "argum|ents": {"city": "Os|lo"}}\n'
    '</tool_call>\n<tool_call>\n{"name": "weather", "arguments": {"ci|ty": "Bern"}}\n</tool_call>',
    "2": '<tool_call>\n{"name": "weather", "arguments": {"city": |Oslo}}\n</tool_call>',
    "3": "It is| mild.",
    "4": '<tool_call>{"name": "files__patch", "arguments": {"input": "a\\n|b"}}</tool_call>',
    "5": "<tool_call>pad<arg_key>a</arg_key><arg_value> ,| </arg_value></tool_call>",
}
# It ends in the question's last character, and after a result in a 3.
TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<turn>{{ m.role }}:"
    "{{ '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content }}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}"
    "{{ 3 if messages[-1].role == 'tool' }}"
)
# As in the real tokenizers, most are not special.
MARKERS = ["</s>", "<turn>", "<tool_call>", "</tool_call>", "<think>", "</think>", "\uff5cDSML\uff5c"]
MARKERS += [f"<\uff5c{name}\uff5c>" for name in ("User", "Assistant", "tool\u2581calls\u2581begin", "tool\u2581sep")]
MARKERS += ["<|tool_calls_section_begin|>", "<|tool_call_begin|>"]
SPECIAL = {"</s>", "<turn>", "</think>", "<|tool_call_begin|>"}


def compile_caller(folder: Path, template: str | None = TEMPLATE) -> Artifact:
    letters = spelling_of_bytes()
    pieces = [piece for script in SCRIPTS.values() for piece in script.split("|")]
    words = [*letters, *WORDS, *("".join(letters[byte] for byte in piece.encode()) for piece in pieces)]
    ids = {token: index for index, token in enumerate([*letters, *WORDS, *pieces, *MARKERS])}
    file = tokenizer(
        model={"type": "BPE", "vocab": {word: index for index, word in enumerate(words)}, "merges": []},
        added_tokens=[{"id": ids[each], "content": each, "special": each in SPECIAL} for each in MARKERS],
    )
    scripts = [[ord(key), *(ids[piece] for piece in text.split("|")), ids["</s>"]] for key, text in SCRIPTS.items()]
    model = reciter(scripts, BABBLER.with_config(vocab_size=320))
    settings = {"eos_token": "</s>", "chat_template": template}
    return compile_with_text(model, folder, {"tokenizer.json": file, "tokenizer_config.json": settings})


def say(role: str, content: str, **more: Json) -> Json:
    return {"role": role, "content": content, **more}


def call(call_id: str, name: str = "weather", arguments: Json = None) -> Json:
    text = json.dumps({"city": "Oslo"} if arguments is None else arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def as_blocks(message: Json) -> Json:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": message["content"]}]
    if "reasoning_content" in message:
        blocks.insert(0, {"type": "thinking", "thinking": message["reasoning_content"]})
    for each in message.get("tool_calls", []):
        name, arguments = each["function"].values()
        blocks.append({"type": "tool_use", "id": each["id"], "name": name, "input": json.loads(arguments)})
    return {"role": message["role"], "content": blocks}


def as_items(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    items = [say(message["role"], message["content"])]
    if "reasoning_content" in message:
        thoughts = {"type": "reasoning_text", "text": message["reasoning_content"]}
        items.insert(0, {"type": "reasoning", "summary": [], "content": [thoughts]})
    calls = message.get("tool_calls", [])
    return items + [{"type": "function_call", "call_id": each["id"], **each["function"]} for each in calls]


def request_to(api: str, messages: Sequence[Json], tools: Sequence[Json] = (), limit: int = 64, **fields: Json) -> Json:
    """`messages` are a chat completion's, and `tools` its functions."""
    if api == CHAT:
        offered = [{"type": "function", "function": tool} for tool in tools]
        body = {"messages": messages, "tools": offered, "max_tokens": limit}
    elif api == MESSAGES:
        offered = [{key.replace("parameters", "input_schema"): tool[key] for key in tool} for tool in tools]
        body = {"messages": [as_blocks(message) for message in messages], "tools": offered, "max_tokens": limit}
    else:
        items = [item for message in messages for item in as_items(message)]
        body = {"input": items, "tools": [{"type": "function", **tool} for tool in tools], "max_output_tokens": limit}
    return {"temperature": 0, **body, **fields}


def text_and_calls(api: str, answer: Json) -> tuple[str, list[tuple[str, Json]]]:
    if api == CHAT:
        message = answer["choices"][0]["message"]
        text, calls = message["content"] or "", [each["function"] for each in message.get("tool_calls", [])]
    elif api == MESSAGES:
        text = "".join(block.get("text", "") for block in answer["content"])
        return text, [(block["name"], block["input"]) for block in answer["content"] if block["type"] == "tool_use"]
    else:
        text = "".join(item["content"][0]["text"] for item in answer["output"] if item["type"] == "message")
        calls = [item for item in answer["output"] if item["type"] == "function_call"]
    return text, [(each["name"], json.loads(each["arguments"])) for each in calls]


def prompt_and_cached(api: str, usage: Mapping[str, Json]) -> tuple[int, int]:
    if api == MESSAGES:
        return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]
    word = "prompt" if api == CHAT else "input"
    return usage[f"{word}_tokens"], usage[f"{word}_tokens_details"]["cached_tokens"]


def events_of(server: Server, api: str, body: Json) -> list[Json]:
    with closing(server.start({**body, "stream": True}, api)) as connection:
        response = connection.response()
    assert response.status == 200, response.text
    return [json.loads(line[len("data: ") :]) for line in response.text.split("\n") if line.startswith("data: {")]


def prompt_of(server: Server, body: Json) -> str:
    """Of a chat completion."""
    return str(server.answer("/detokenize", server.answer("/tokenize", body))["prompt"])
