"""Random walks through the masks of grammars, checked by `jsonschema` and `re`. No model runs."""

import json
import re
import subprocess

import pytest
from harness.tools import BUILD, ROOT, TEST_VENV

TOKENIZER, END_TOKEN = ROOT / "examples/storyteller/checkpoint/tokenizer.json", 1
SCHEMA, OBJECT, CHOICE, REGEX, EBNF, TAG = range(6)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
VALIDATE = """
import json, sys
from jsonschema import Draft202012Validator as Validator
for schema, values in map(json.loads, sys.stdin):
    validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
    print(json.dumps([error.message for value in values for error in validator.iter_errors(value)]), flush=True)
"""


def object_of(required=True, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required else []}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


PETS = {
    "cat": object_of(required=False, kind={"const": "cat", "default": "cat"}, lives=INTEGER),
    "dog": object_of(required=False, kind={"const": "dog", "type": "string"}, friend=ref("pet")),
    "pet": {"oneOf": [ref("cat"), ref("dog")], "discriminator": {"propertyName": "kind"}},
}
# Each with values that it must also allow.
SCHEMAS = {
    "anything": (True, [[1, {"a": None}], "a"]),
    "annotated": ({"$schema": "x", "$id": "y", "title": "T", "x-own": 1, **object_of(title=STRING)}, [{"title": "é"}]),
    "bare-object": ({"type": "object"}, [{"a": [1]}]),
    "bare-array": ({"type": "array", "minItems": 1, "uniqueItems": False}, [[1, "a"]]),
    "optional": (object_of(required=False, b=INTEGER, a={"type": ["string", "null"]}), [{}, {"b": 1, "a": None}]),
    "unlisted-required": ({"required": ["a"], "additionalProperties": INTEGER}, [{"a": 1, "b": 2}]),
    "forbidden": ({"properties": {"a": False, "é": INTEGER}, "additionalProperties": True}, [{"é": 1}]),
    "counted": ({**object_of(required=False, a=INTEGER, b=INTEGER, c=INTEGER), "minProperties": 2}, [{"a": 1, "c": 2}]),
    "names": ({"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER}, [{"b": 1}]),
    "patterns": ({"patternProperties": {"^x\\d$": INTEGER}, "maxProperties": 2}, [{"x1": 1}]),
    "tuple": ({"prefixItems": [INTEGER, STRING], "items": {"type": "null"}, "maxItems": 3}, [[1, "a", None]]),
    "lengths": ({"type": "string", "minLength": 2, "maxLength": 4}, ["ab", "éééé"]),
    "least-length": ({"minLength": 2}, ['a "b"\n']),
    "pattern": ({"type": "string", "pattern": "^é.[^a]\\@$"}, ["éab@"]),
    "prefix": ({"pattern": "^a:"}, ["a://b"]),
    "integers": ({"type": "integer", "minimum": -2.5, "exclusiveMaximum": 11.5, "format": "int32"}, [-2, 11]),
    "multiples": ({"type": "integer", "multipleOf": 7}, [-14]),
    "numbers": ({"type": "number", "exclusiveMinimum": 0, "maximum": 1.5}, [0.25, 1.5]),
    "typed-enum": ({"type": "string", "enum": ["a\n", 1, None, "b"]}, ["a\n"]),
    "formats": (
        object_of(**{name: {"format": name} for name in ("date", "date-time", "time", "ipv4", "uuid")}),
        [],
    ),
    "leap-day": ({"format": "date"}, ["2024-02-29"]),
    "beside-ref": ({"$defs": {"n": {**INTEGER, "minimum": 0}}, **ref("n"), "maximum": 3}, [3]),
    "beside-any-of": (
        {**object_of(required=False, a=INTEGER, b=STRING), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"b": ""}],
    ),
    "all-of": ({"allOf": [object_of(a={"minimum": 5}), object_of(a=INTEGER, b=STRING)]}, [{"a": 5, "b": ""}]),
    "one-of-types": ({"oneOf": [{**STRING, "maxLength": 1}, INTEGER, {"enum": [None]}]}, ["a", 1, None]),
    "tagged-union": ({"$defs": PETS, **ref("pet")}, [{"kind": "dog", "friend": {"kind": "cat"}}]),
    "tree": (object_of(children={"items": {"$ref": "#"}, "maxItems": 2}), [{"children": [{"children": []}]}]),
}
REFUSED = [
    ("not", {"not": STRING}),
    ("if", {"if": STRING, "then": STRING}),
    ("uniqueItems", {"type": "array", "uniqueItems": True}),
    ("contains", {"contains": STRING}),
    ("dependentRequired", {"dependentRequired": {"a": ["b"]}}),
    ("multipleOf", {"type": "number", "multipleOf": 0.5}),
    ("multipleOf", {"type": "integer", "multipleOf": 3, "minimum": 0}),
    ("maximum", {"type": "number", "minimum": 1e-7, "maximum": 2e-7}),
    ("exclusiveMaximum", {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-6}),
    ("maxLength", {"pattern": "^a+$", "maxLength": 3}),
    ("maxLength", {"enum": ["long"], "maxLength": 3}),
    ("pattern", {"pattern": "^(?!a).$"}),
    ("pattern", {"pattern": "^(a)\\1$"}),
    ("pattern", {"pattern": '^"$'}),
    ("pattern", {"allOf": [{"pattern": "a"}, {"pattern": "b"}]}),
    ("format", {"format": "colour"}),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
    ("oneOf", {"oneOf": [object_of(a=INTEGER), object_of(required=False, b=INTEGER)]}),
    ("additionalProperties", {"allOf": [{**object_of(a=STRING), "additionalProperties": False}, object_of(b=STRING)]}),
    ("patternProperties", {"patternProperties": {"a": INTEGER, "b": STRING}}),
    ("propertyNames", {**object_of(long=STRING), "propertyNames": {"maxLength": 1}}),
    ("minProperties", {"type": "object", "minProperties": 2}),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", ref("missing")),
    ("type", {"type": "text"}),
    ("required", {"required": True}),
    ("minLength", {"minLength": -1}),
]


def start_walker():
    command = [BUILD / "test/walk-grammars", TOKENIZER, str(END_TOKEN)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as walker:

        def ask(kind, source="", **request):
            text = source if isinstance(source, str) else json.dumps(source)
            print(json.dumps({"kind": kind, "source": text, **request}), file=walker.stdin, flush=True)
            reply = json.loads(walker.stdout.readline())
            if "error" in reply:
                return reply["error"]
            return {**reply, "answers": [bytes(each).decode() for each in reply["answers"] if each is not None]}

        yield ask


ask = pytest.fixture(start_walker, scope="module", name="ask")
ask_alone = pytest.fixture(start_walker, name="ask_alone")


@pytest.fixture(scope="module")
def faults_of():
    """In a process of its own, since pytest has loaded an `attrs` that is too old for `jsonschema`."""
    if not list(TEST_VENV.glob("lib/*/site-packages/jsonschema")):
        pytest.skip("needs jsonschema")
    command = [TEST_VENV / "bin/python", "-c", VALIDATE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as validator:

        def validate(schema, values):
            print(json.dumps([schema, values]), file=validator.stdin, flush=True)
            return json.loads(validator.stdout.readline())

        yield validate


def tag_of(schema, style="json"):
    content = {"type": "json_schema", "json_schema": schema, "style": style}
    call = {"type": "tag", "begin": "<|begin|>", "content": content, "end": "</call>"}
    return {"type": "structural_tag", "format": call}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_answer_that_ends_meets_its_schema(ask, faults_of, name):
    schema, values = SCHEMAS[name]
    texts = [json.dumps(value, ensure_ascii=False, indent=indent) for value in values for indent in (None, 4)]
    reply = ask(SCHEMA, schema, walks=40, texts=texts)
    assert not isinstance(reply, str), reply
    assert reply["allows"] == [True] * len(texts)
    assert len(reply["answers"]) >= 10
    assert faults_of(schema, [json.loads(answer) for answer in reply["answers"]]) == []


@pytest.mark.parametrize(("keyword", "schema"), REFUSED)
def test_a_keyword_that_cannot_be_enforced_is_named_with_its_place(ask, keyword, schema):
    assert f'"{keyword}" at #/properties/p' in ask(SCHEMA, object_of(p=schema))


def test_older_drafts_are_read(ask):
    schema = {"items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": True}], "additionalItems": False}
    assert ask(SCHEMA, schema, texts=["[2]", "[1]", "[2,2]"])["allows"] == [True, False, False]


def test_json_has_bounded_space_and_neither_controls_nor_special_tokens(ask):
    texts = ["{" + " " * 24 + "}", "{" + " " * 25 + "}", "[]", '{"a":"<|begin|>"}', '{"a":1', "{}x"]
    assert ask(OBJECT, texts=texts)["allows"] == [True] + [False] * 5
    assert ask(SCHEMA, {"maxLength": 3}, texts=['"a"', '"\t"'])["allows"] == [True, False]


@pytest.mark.parametrize(
    ("kind", "source", "pattern"),
    [
        (CHOICE, ["a.b", 'é"', "a", ""], 'a\\.b|é"|a|'),
        (REGEX, "\\d{2,3}(\\_[a-cé])?", "\\d{2,3}(_[a-cé])?"),
        (EBNF, 'root ::= "(" item ")"\nitem ::= [x-z] | "no"', "\\(([x-z]|no)\\)"),
    ],
)
def test_choices_patterns_and_grammars(ask, kind, source, pattern):
    answers = ask(kind, source, walks=40)["answers"]
    assert len(answers) == 40
    assert len(set(answers)) >= 4
    assert [answer for answer in answers if not re.fullmatch(pattern, answer)] == []


def test_a_dot_matches_no_line_break(ask):
    assert ask(REGEX, ".[.]\\.", texts=["é..", "\n..", "aa.", "a.a"])["allows"] == [True, False, False, False]


def test_the_constraint_starts_after_the_reasoning(ask):
    texts = ["so {</think>\n\nyes", "</think>yes", "yes", "so</think>no", "</think>no</think>yes"]
    assert ask(CHOICE, ["yes"], reasoning_end="</think>", texts=texts)["allows"] == [True, True, False, False, False]


def test_a_structural_tag_has_its_schemas_checked_and_may_spell_special_tokens(ask):
    texts = ['<|begin|>{"a": 1}</call>', '<|begin|>{"a": ""}</call>', "<|begin|>{" + " " * 25 + '"a": 1}</call>']
    assert ask(TAG, tag_of(object_of(a=INTEGER)), texts=texts)["allows"] == [True, False, False]
    assert '"not"' in ask(TAG, tag_of({"not": STRING}))
    raw = ask(TAG, tag_of(object_of(a=STRING), "qwen_xml"), texts=['<|begin|><parameter=a>"b\n</parameter></call>'])
    assert raw["allows"] == [True]
    assert '"minLength"' in ask(TAG, tag_of(object_of(a={"minLength": 1}), "qwen_xml"))


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        (SCHEMA, "{", "not valid JSON"),
        (SCHEMA, False, "no value meets"),
        (SCHEMA, '{"items":' * 70 + "{}" + "}" * 70, "64"),
        (SCHEMA, {"$ref": "#"}, "leads to itself"),
        (SCHEMA, {"title": "a" * 2**20}, "the limit is 1"),
        (CHOICE, [], "at least one string"),
        (REGEX, "(a", "parenthes"),
        (REGEX, "a$b", "'$'"),
        (EBNF, "root ::= other", "other"),
        (EBNF, "root ::= root", "allows no text"),
        (TAG, {"format": 1}, "format"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_input_is_refused(ask, kind, source, message):
    assert message.lower() in ask(kind, source).lower()


def test_a_hostile_grammar_meets_a_limit_and_harms_nobody(ask_alone):
    doubling = {f"d{level}": {"allOf": [ref(f"d{level + 1}")] * 2} for level in range(40)}
    endless = {"$defs": {**doubling, "d40": STRING}, **ref("d0")}
    assert "limit of 0.2 seconds" in ask_alone(SCHEMA, endless, limits={"compile_ms": 200})
    assert "more memory than" in ask_alone(REGEX, "(ab)" * 200_000, limits={"compile_bytes": 2**20})
    assert "grammar" in ask_alone(REGEX, "(" * 200_000 + "a" + ")" * 200_000, limits={"compile_ms": 500})
    ambiguous = "root ::= root root | [a-z ]"
    assert "ambiguous" in ask_alone(EBNF, ambiguous, texts=["the " * 500], limits={"mask_ms": 3})
    assert ask_alone(CHOICE, ["a"], walks=1)["answers"] == ["a"]


def test_the_cache_keeps_grammars_within_its_bound(ask_alone):
    ask_alone(REGEX, "a", first=True, limits={"cache_bytes": 20_000})
    assert ask_alone(REGEX, "a")["is_first"]
    assert not ask_alone(REGEX, "a", reasoning_end="b")["is_first"]
    kept = [ask_alone(CHOICE, [letter * 100])["first_is_kept"] for letter in "abcdefghij"]
    assert not kept[-1]
