"""Renders chat templates with mlac, and with Jinja2 set up as transformers sets it up."""

import copy
import functools
import json
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from .tools import BUILD, expect_status

Case = tuple[str, Mapping[str, Any]]
# One of "text", "rejection" and "error".
Outcome = dict[str, str]


def render_all(cases: Iterable[Case]) -> list[Outcome]:
    lines = "".join(json.dumps({"template": source, "variables": variables}) + "\n" for source, variables in cases)
    command = [str(BUILD / "test/render-templates")]
    result = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
    expect_status(subprocess.CompletedProcess(command, result.returncode, "", result.stderr.decode()), 0)
    return [json.loads(line) for line in result.stdout.splitlines()]


class RejectionError(Exception):
    pass


def raise_exception(message: object) -> NoReturn:
    raise RejectionError(message)


def tojson(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def reference_environment() -> jinja2.Environment:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    return environment


def render_with_jinja2(source: str, variables: Mapping[str, Any]) -> Outcome:
    try:
        # A copy, because Jinja2's `indent` adds a line break to a list before it fails on it.
        return {"text": reference_environment().from_string(source).render(copy.deepcopy(variables))}
    except RejectionError as rejection:
        return {"rejection": str(rejection)}
    except Exception as error:  # A template can raise any of Python's.
        return {"error": repr(error)}
