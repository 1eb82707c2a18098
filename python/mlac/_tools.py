"""The programs that the wheel holds: as commands, and as functions."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from mlac._library import PACKAGE, Error

PathName = str | os.PathLike[str]
Option = PathName | int | Sequence[str] | None


def _become(tool: str) -> NoReturn:
    program = str(PACKAGE / "bin" / tool)
    os.execv(program, [program, *sys.argv[1:]])


compile_main = partial(_become, "mlac-compile")
models_main = partial(_become, "mlac-models")
opt_main = partial(_become, "mlac-opt")
run_main = partial(_become, "mlac-run")
serve_main = partial(_become, "mlac-serve")


def _flags(options: Mapping[str, Option]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, os.fspath(each) if isinstance(each, os.PathLike) else str(each)]
    return words


def _call(tool: str, words: Sequence[str], model: PathName, quiet: bool) -> bytes:
    """Returns its standard output. Its progress goes through sys.stderr, which a notebook shows."""
    name = os.fspath(model)
    command = [str(PACKAGE / "bin" / tool), *words, os.path.join(".", name) if name.startswith("-") else name]
    log = []
    with (
        tempfile.TemporaryFile() as results,  # a second pipe could fill while the first is read
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=results, stderr=subprocess.PIPE) as process,
    ):
        try:
            for line in process.stderr or ():
                log.append(line.decode(errors="replace"))
                if not quiet:
                    print(log[-1], end="", file=sys.stderr)
            process.wait()
        finally:
            process.terminate()
        results.seek(0)
        output = results.read()
    if process.returncode != 0:
        _, found, causes = "".join(log).partition(": error: ")
        raise Error(causes.strip() if found else f"{tool} ended with status {process.returncode}")
    return output


def compile(model: PathName, output: PathName, *, quiet: bool = False, **options: Option) -> Path:
    """Compiles a checkpoint's folder or a name on the hub into the artifact `output`, and returns that path.

    The options are mlac-compile's flags, as in `target="cpu", quantize="int4", no_absorb=True`.
    """
    _call("mlac-compile", _flags({**options, "output": output}), model, quiet)
    return Path(output)


def find_artifact(model: PathName, quiet: bool, options: Mapping[str, Option]) -> Path:
    """An artifact's own path, or else the one that `model` has in the cache once it is compiled."""
    return Path(os.fsdecode(_call("mlac-models", ["add", *_flags(options)], model, quiet).removesuffix(b"\n")))
