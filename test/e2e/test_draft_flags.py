"""Drafts through the tools. test_scheduler.py and the batcher's unit tests have the mechanism."""

import json

import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.ranks import Sharded
from harness.server import SERVE, serve
from harness.tools import ROOT, RUN, refuse

# It has nearly every token, so whatever the model says has a match.
PROMPT = list(range(V2_LITE.config["vocab_size"]))[:200]
SEEDED = ("--temperature", 1, "--top-k", 2, "--seed", 1, "--frequency-penalty", 0.01)


@pytest.mark.parametrize(("ranks", "sampling"), [(1, ()), (1, SEEDED), (2, SEEDED)], ids=["greedy", "seeded", "ranks"])
def test_drafts_change_no_token_and_are_counted(compiled, tmp_path, ranks, sampling):
    artifact = compiled(CPU, V2_LITE) if ranks == 1 else Sharded.of(compiled(CPU, V2_LITE, "--tp", "2"), 2)
    answers, stats = {}, {}
    for source in ("none", "lookup"):
        flags = ("--ignore-eos", "--draft", source, "--draft-tokens", 3, "--stats", tmp_path / "stats.json")
        answers[source] = artifact.generate(PROMPT, 50, *flags, *sampling)
        stats[source] = json.loads((tmp_path / "stats.json").read_text())
        assert stats[source].pop("tokens_per_second") > 0
    assert answers["lookup"] == answers["none"]
    assert stats["none"] == {"tokens": 50, "steps": 50, "drafted": 0, "accepted": 0}
    assert stats["lookup"]["steps"] + stats["lookup"]["accepted"] == 50
    assert stats["lookup"]["accepted"] < stats["lookup"]["drafted"] <= 3 * stats["lookup"]["steps"]


def test_a_stop_string_within_a_draft_ends_the_text_and_the_server_counts(tmp_path):
    artifact = CPU.compile(ROOT / "examples/storyteller/checkpoint", tmp_path / "artifact")
    prompt = "Tom had a red ball and a blue kite. " * 4 + "Tom had a red"
    flags = ("--prompt", prompt, "--temperature", 0, "--generate", 40, "--stats", tmp_path / "stats.json")
    whole = artifact.run(*flags, "--draft", "none").stdout
    assert artifact.run(*flags).stdout == whole
    stop = whole.split()[3]
    assert artifact.run(*flags, "--stop", stop).stdout == whole[: whole.index(stop)] + "\n"
    with serve(artifact, "--draft", "lookup") as server:
        reply = server.complete(prompt=prompt, temperature=0, max_tokens=40)
        assert reply["text"] + "\n" == whole
        assert 0 < server.metrics()["accepted_tokens_total"] <= server.metrics()["drafted_tokens_total"]


def test_the_benchmark_verifies_several_tokens_a_step(compiled):
    def work(tokens):
        flags = ("--profile", "--json", "--prompt-length", 0, "--generate", 2, "--repeats", 1, "--batch", 2)
        kernels = json.loads(compiled(CPU, V2_LITE).run(*flags, "--step-tokens", tokens).stdout)["decode_kernels"]
        return sum(each["operations"] * each["launches"] for each in kernels if "linear" in each["op"])

    assert work(4) == pytest.approx(4 * work(1))


def test_a_draft_layer_that_is_missing_is_explained(compiled):
    artifact = compiled(CPU, V2_LITE)
    generating = (RUN, artifact.path, "--tokens", artifact.token_file([1]), "--generate", 1)
    for command in (generating, (SERVE, artifact.path, "--port", 0)):
        assert "Compile it from a checkpoint that holds one" in refuse(*command, "--draft", "mtp")
    assert "lookup" in refuse(*generating, "--draft", "other", status=2)
    assert "--step-tokens" in refuse(RUN, artifact.path, "--bench", "--draft", "lookup", status=2)
