"""Wrong usage ends with status 2, before any file is touched."""

import os
import re

import pytest
from harness.tools import COMPILE, OPT, RUN, refuse, succeed


@pytest.mark.parametrize("tool", [COMPILE, RUN, OPT], ids=lambda tool: tool.name)
def test_help(tool):
    assert tool.name in succeed(tool, "--help").stdout


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("mlac-compile", r"--target cuda\|cpu +Default"),
        ("mlac-run", r"--threads N +CPU"),
        ("mlac-serve", r"--port N +The port.*\(default: 8000\)"),
        ("mlac-models add", r"--precision fast\|exact +CPU"),
    ],
)
def test_help_is_plain(command, line):
    tool, *words = command.split()
    text = succeed(RUN.with_name(tool), *words, "--help").stdout
    assert re.search(line, text)
    assert not re.search(r"Needs:|Excludes:|REQUIRED|\bU?INT\b|FLOAT|TEXT:", text)
    assert [each for each in text.splitlines() if len(each) > 100 and len(each.split()) > 2] == []  # which could wrap


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "model is required"),
        ("checkpoint", "-o ARTIFACT"),
        ("checkpoint extra -o out", "extra"),
        ("checkpoint -o", "--output"),
        ("checkpoint -o out --quick", "--quick"),
        ("checkpoint -o out --target tpu", "tpu"),
        ("checkpoint -o out --arch sm_75", "sm_80"),
        ("checkpoint -o out --target cpu --arch sm_80", "generic"),
        ("checkpoint -o out --target cuda --precision exact", "--target cpu"),
        ("checkpoint -o out --marlin-rule loose", "loose"),
        ("checkpoint -o out --cache-memory plenty", "plenty"),
        ("checkpoint -o out --random-weights=-1", "-1"),
        ("checkpoint -o out --random-weights 1 --weights checkpoint", "--weights"),
        ("checkpoint --stop-after nothing", "select-kernels"),
    ],
)
def test_compiler(checkpoint, monkeypatch, arguments, cause):
    monkeypatch.chdir(checkpoint.parent)
    assert cause in refuse(COMPILE, *arguments.split(), status=2)
    assert os.listdir() == ["checkpoint"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "model is required"),
        ("artifact", "nothing to do"),
        ("artifact --tokens ids", "nothing to do"),
        ("artifact --logits out", "--tokens"),
        ("artifact --tokens ids --generate many", "many"),
        ("artifact --tokens ids --generate=-1", "-1"),
        ("artifact --tokens ids --generate 1 --logits out", "--logits"),
        ("artifact --tokens ids --generate 1 --batch 2", "--batch"),
        ("artifact --tokens ids --generate 1 --json", "--bench"),
        ("artifact --bench --batch 0", "--batch"),
        ("artifact --bench --threads 0", "--threads"),
        ("artifact --prompt a --tokens ids", "--tokens"),
        ("artifact --prompt a --system b", "--chat"),
        ("artifact --prompt a --temperature=-1", "temperature"),
        ("artifact --prompt a --temperature nan", "temperature"),
        ("artifact --prompt a --top-p 1.5", "top_p"),
        ("artifact --prompt a --seed=-1", "--seed"),
        ("artifact --tokens ids --generate 1 --stop a", "--stop"),
        ("artifact --chat --max-model-len 4096", "--max-model-len is vLLM's: mlac-run and mlac-serve have --context"),
        ("--model artifact --chat --tensor_parallel_size=2", "mpirun -n N"),
        ("owner/model --chat --target tpu", "tpu"),
        ("artifact --perplexity", "text file"),
        ("artifact --perplexity text --top-k 4", "--top-k"),
    ],
)
def test_runner(arguments, cause):
    assert cause in refuse(RUN, *arguments.split(), status=2)
