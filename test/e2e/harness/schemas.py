"""`jsonschema` as a judge, in a process of its own: pytest has loaded an `attrs` that is too old for it."""

import json
import subprocess
from collections.abc import Iterable

import pytest

from harness.tools import TEST_VENV

VALIDATE = """
import json, sys, jsonschema
for value, schema in json.load(sys.stdin):
    jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
"""


def require_valid(values_and_schemas: Iterable[tuple[object, object]]) -> None:
    if not list(TEST_VENV.glob("lib/*/site-packages/jsonschema")):
        pytest.skip("needs the jsonschema package, which scripts/test installs")
    cases = json.dumps(list(values_and_schemas))
    done = subprocess.run(
        [TEST_VENV / "bin/python", "-c", VALIDATE], input=cases, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
