"""mlac-run --perplexity, against the reference evaluator."""

import json

import numpy as np
import pytest
from harness.texts import BABBLER, BOS, compile_with_text, talk

TEXT = "Thé cat sat on the mat.\r\nIt purred 😀, and went to sleep until the sun had gone down.\n".encode()


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    return compile_with_text(BABBLER, tmp_path_factory.mktemp("babbler"))


def check(result, windows):
    surprises = []
    for window in windows:
        logits = BABBLER.evaluate(window).logits[:-1]
        surprises.extend(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), window[1:]])
    figures = json.loads(result.stdout)
    assert figures["perplexity"] == pytest.approx(np.exp(np.mean(surprises)), rel=1e-5)
    assert (figures["tokens"], figures["windows"]) == (len(surprises), len(windows))


@pytest.mark.parametrize("context", [2048, 33, len(TEXT)])
def test_each_window_of_a_text_starts_with_a_bos(babbler, tmp_path, context):
    (tmp_path / "text").write_bytes(TEXT)
    windows = [[BOS, *TEXT[start : start + context - 1]] for start in range(0, len(TEXT), context - 1)]
    check(talk(babbler, "--perplexity", tmp_path / "text", "--context", context, "--json"), windows)


def test_token_ids_go_in_as_they_are(babbler):
    ids = list(TEXT[:41])
    result = talk(babbler, "--perplexity", "--tokens", babbler.token_file(ids), "--context", 20, "--json")
    check(result, [ids[:20], ids[20:40]])


def test_the_readable_form(babbler):
    figures = json.loads(talk(babbler, "--perplexity", "-", "--json", lines=TEXT).stdout)
    printed = dict(line.split() for line in talk(babbler, "--perplexity", "-", lines=TEXT).stdout.splitlines())
    assert {name: float(value) for name, value in printed.items()} == pytest.approx(figures)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [(b"", (), "too short"), (b"a\xff", (), "UTF-8"), (b"abc", ("--context", 1), "at least 2")],
)
def test_refusals(babbler, text, flags, cause):
    assert cause in talk(babbler, "--perplexity", "-", *flags, lines=text, status=1).stderr
