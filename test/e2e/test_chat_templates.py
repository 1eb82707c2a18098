"""Chat templates against Jinja2. test/unit/TemplateTest.cpp has the errors and the limits."""

import json
import random
import re

import pytest
from harness.random_templates import VARIABLES, random_expression, random_statements
from harness.templates import render_all, render_with_jinja2
from harness.tools import ROOT

SHARED = ROOT.parent / "shared/tokenizer"

# Python warns of the odd code that Jinja2 makes from odd templates.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:invalid escape sequence")

# What the random templates do not reach. Jinja2 renders each of them.
TEMPLATES = {
    "line_ends": "a\r\nb\rc\n\n",
    "literals": r"""{{ ['a' "b", '\x41\101\u00e9\U0001f642\q\é', 0x1f, 0b11, 1_000, 1e3, True, None, {1: {2: 3}}] }}""",
    "precedence": "{{ [1 + 2 * 3 ** 2, -2 ** 2, 2 ** 3 ** 2, 1 ~ 2 * 3, -1 | abs, 'a' + 'b' | upper, not 1 in [1]] }}",
    "floats": "{{ [0.1 + 0.2, 1e15, 1e16, 0.0001, 0.00001, -0.0, 1 / 3, 2 ** -1, 1e22, 'inf' | float, 5e-324] }}",
    "floor_division": "{{ [1e16 // 3, -1e16 // 3, 1 // 0.1, -7 // 2, -7 % 2, 7.5 % -2, -0.0 // 1] }}",
    "wide_integers": "{{ limits }} {{ limits | tojson }} {{ limits[0] < limits[1] }} {{ limits[1] | int }}",
    "keys_and_methods": "{% set m = messages[1] %}{{ [m['items'], m.items is callable, m['pop'], m.pop is defined] }}",
    "dict_views": "{{ [messages[0].keys(), messages[0].values(), messages[0].items(), 'role' in messages[0].keys()] }}",
    "generators": "{% set g = [1, 2, 3] | select %}{{ [g | first, g | list, g | list, 1 if [] | select else 0] }}",
    "loop_attributes": "{% for a in 'xxy' %}{{ [loop.index, loop.index0, loop.first, loop.length, loop.revindex0,"
    " loop.previtem, loop.nextitem, loop.cycle(1, 2), loop.changed(a)] }}{% endfor %}",
    "unpacking_targets": "{% for a, (b, c) in [(1, 'xy'), (2, [3, 4])] %}{{ a ~ b ~ c }}{% endfor %}",
    "recursive_loop": "{% for a in [1, [2, [3]], 4] recursive %}"
    "{{ loop(a) if a is iterable else a ~ '@' ~ loop.depth }} {% endfor %}",
    "lazy_condition": "{% set n = namespace(done=false) %}{% for a in range(5) if not n.done %}"
    "{{ a }}{% set n.done = a == 2 %}{% endfor %}",
    "macro_arguments": "{% macro m(a, b=a, c=3) %}{{ [a, b, c, varargs, kwargs] }}{% endmacro %}"
    "{{ m() }}{{ m(1) }}{{ m(1, c=2, d=4) }}{{ m(1, 2, 3, 4) }}{{ m.name }}",
    "unpacking_arguments": "{% macro m(a, b, c) %}{{ [a, b, c] }}{% endmacro %}{{ m(1, *[2], **{'c': 3}) }}"
    "{{ m(c=1, *'ab') }}{{ dict(messages[0], **{'role': 1, 'x y': 2}) }}{{ [1] | tojson(**{'indent': 1}) }}",
    "macro_in_a_namespace": "{% set n = namespace() %}{% macro outer(a) %}{% macro inner() %}{{ a }}{% endmacro %}"
    "{% set n.f = inner %}{% endmacro %}{{ outer(5) }}{{ n.f() }}",
    "macro_sees_its_own_home": "{% macro m() %}{{ a }}{% endmacro %}{% for a in [1] %}[{{ m() }}]{% endfor %}",
    "joiner": "{% set comma = joiner() %}{% for a in 'abc' %}{{ comma() }}{{ a }}{% endfor %}",
    "identity": "{% for m in messages %}{{ [m is sameas messages[-1], m.content is sameas none] }}{% endfor %}",
    "named_fields": "{{ '%(role)s' % messages[0] }} {{ '{m.role} {m[content]} {0[0]}'.format('ab', m=messages[0]) }}",
    "cases": "{% set s = 'ǆ ﬁn İstanbul ΣΑΣ ᾳ ᾲ ŉ Ⅳ' %}{{ [s.upper(), s.lower(), s.title(), s | title] }}",
    "rejection": "{{ raise_exception('no ' ~ messages[0].role) }}",
    "tools": """
{%- macro type_of(schema) %}
    {%- if schema.type == 'array' %}{{ type_of(schema['items']) }}[]
    {%- elif schema.enum %}{{ schema.enum | map('tojson') | join(' | ') }}
    {%- else %}{{ schema.type | default('any') }}{% endif %}
{%- endmacro %}
{% for tool in tools | selectattr('type', 'eq', 'function') | map(attribute='function') %}
  {{ tool.name }}:
    {% for name, schema in tool.parameters.items() %}
    {{ name }}{{ '?' if name not in tool.required }}: {{ type_of(schema) }}
    {% endfor %}
{{ tool | tojson(indent=4) | indent(2, true) }}
{% endfor %}
""",
}
PARAMETERS = {"units": {"type": "array", "items": {"enum": ["°C", "<K>"]}}, "city": {"type": "string"}, "more": {}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "required": ["city"]}}]


@pytest.mark.parametrize("name", TEMPLATES)
def test_renders_as_jinja2_does(name):
    variables = VARIABLES | {"tools": TOOLS, "limits": [-(2**63), 2**64 - 1]}
    expected = render_with_jinja2(TEMPLATES[name], variables)
    assert "error" not in expected
    assert render_all([(TEMPLATES[name], variables)]) == [expected]


@pytest.mark.parametrize(("draw", "count"), [(random_expression, 4000), (random_statements, 400)])
def test_random_templates_render_or_fail_as_in_jinja2(draw, count):
    generator = random.Random(1)
    sources = [draw(generator) for _ in range(count)]
    rendered = refused = 0
    for source, outcome in zip(sources, render_all((source, VARIABLES) for source in sources), strict=True):
        expected = render_with_jinja2(source, VARIABLES)
        if "error" in expected:
            assert "error" in outcome, (source, expected)
        # Jinja2 cannot slice a number either, unless it is a constant that it folds.
        elif re.search("is not supported|cannot slice", outcome.get("error", "")):
            refused += 1
        else:
            assert outcome == expected, source
            rendered += 1
    assert rendered > 0.7 * count
    assert refused < 0.005 * count


@pytest.mark.parametrize("model", ["deepseek-v2", "deepseek-r1"])
def test_deepseeks_templates(model):
    if not SHARED.exists():
        pytest.skip("needs the reference files beside the checkout")
    config = json.loads((SHARED / model / "tokenizer_config.json").read_text())
    chats = json.loads((SHARED / model / "chats.json").read_text())
    tokens = {name: config[name]["content"] for name in ("bos_token", "eos_token")}
    cases = [(config["chat_template"], tokens | chat | {"text": None}) for chat in chats]
    assert render_all(cases) == [{"text": chat["text"]} for chat in chats]
