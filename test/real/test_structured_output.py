"""SmolLM2 at temperature 1 under varied schemas. MLAC_TEST_ANSWERS is the number of requests for each; 10 makes 200."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from harness.schemas import require_valid
from harness.server import serve
from test_smollm2 import FAST, smollm2  # noqa: F401

ANSWERS = int(os.environ.get("MLAC_TEST_ANSWERS", "1"))
WORD, FLAG = {"type": "string", "maxLength": 12}, {"type": "boolean"}


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def some(items, least=1, most=3):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


SCHEMAS = [
    record(name={"type": "string"}, age={"type": "integer"}),
    record(optional=["nickname", "pet"], name=WORD, nickname=WORD, pet=FLAG),
    record(score={"type": "integer", "minimum": -5, "exclusiveMaximum": 17}),
    record(share={"type": "number", "minimum": 0, "maximum": 1}),
    record(colour={"enum": ["red", "grün", "青", 'a "b"', 3, None]}),
    record(version={"const": {"major": 1, "tags": ["a"]}}),
    record(code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"}),
    record(initials={"type": "string", "minLength": 2, "maxLength": 4}),
    record(born={"type": "string", "format": "date"}),
    record(id={"type": "string", "format": "uuid"}),
    record(middle_name={"type": ["string", "null"], "maxLength": 8}),
    record(value={"anyOf": [FLAG, some({"type": "integer"}), record(text=WORD)]}),
    record(pet={"oneOf": [record(kind={"const": "cat"}, lives={"type": "integer"}), record(kind={"const": "dog"})]}),
    record(home=record(city=WORD, place=record(north=FLAG))),
    record(first={"$ref": "#/$defs/person"}, second={"$ref": "#/$defs/person"}) | {"$defs": {"person": record(a=WORD)}},
    record(leaf=FLAG, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    some(record(name=WORD, done=FLAG), most=2),
    {"type": "array", "prefixItems": [WORD, {"type": "integer"}, FLAG], "items": False, "minItems": 3},
    {"type": "object", "additionalProperties": FLAG, "minProperties": 1, "maxProperties": 2},
    record(**{'odd "key"\\': FLAG, "名前": WORD}),
]


def test_each_answer_that_ends_by_itself_is_valid(smollm2):  # noqa: F811
    def ask(seed):
        schema = SCHEMAS[seed % len(SCHEMAS)]
        choice = server.complete(
            messages=[{"role": "user", "content": "Describe a person, briefly, as JSON."}],
            response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            temperature=1,
            seed=seed,
            max_tokens=80,
        )
        return (json.loads(choice["message"]["content"]), schema) if choice["finish_reason"] == "stop" else None

    requests = ANSWERS * len(SCHEMAS)
    with serve(smollm2(FAST), "--context", 256) as server, ThreadPoolExecutor(20) as clients:
        ended = [answer for answer in clients.map(ask, range(requests)) if answer]
    require_valid(ended)
    print(f"{len(ended)} of {requests} answers ended by themselves, and are valid")
    assert len(ended) >= 0.8 * requests
