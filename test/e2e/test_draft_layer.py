"""The draft layer (multi-token prediction): what it computes, how it is counted, and that it changes no answer."""

import bisect
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import awq
from harness.devices import CPU, GPU
from harness.models import SAFE_MARGIN, V3_MIXED, V32
from harness.numbers import assert_close
from harness.ranks import Sharded
from harness.reference import rms
from harness.server import serve as run_server
from harness.tools import COMPILE, ROOT, RUN, attempt, contents_of, refuse, succeed
from test_scheduler import serve

V3_DRAFT = replace(V3_MIXED, name="v3_draft", format_of=lambda _: awq(32, "bf16"), has_draft=True, shards=1)
V32_DRAFT = replace(V3_DRAFT, name="v32_draft", config=V32.config)
STORYTELLER = ROOT / "examples/storyteller/checkpoint"
REFERENCE = ROOT.parent / "shared/frontier/v3-mtp"
needs_reference = pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference checkpoint")


@pytest.fixture(scope="module")
def storyteller(tmp_path_factory):
    return CPU.compile(STORYTELLER, tmp_path_factory.mktemp("storyteller") / "artifact")


def draft_logits(artifact, tokens, cuts):
    """The draft's row for each token but the last. A second sequence makes the steps reorder their rows."""
    spans = zip([0, *cuts], [*cuts, len(tokens) - 1], strict=True)
    own = [{"sequence": 0, "tokens": tokens[a:b], "following": tokens[a + 1 : b + 1]} for a, b in spans]
    steps = [[own[0], {"sequence": 1, "tokens": [5], "following": [6]}], *([chunk] for chunk in own[1:])]
    return np.delete(artifact.run_chunks(steps, shuffle_pages=True)[0], cuts[0], axis=0)


def expected_logits(model, tokens, roundoff=0, seed=0):
    evaluation = model.evaluate(tokens[:-1], roundoff, seed)
    return evaluation.head(evaluation.draft_states(evaluation.states, tokens[1:])), evaluation.margins


def check_draft(artifact, model, tokens, cuts, roundoff):
    exact, _ = expected_logits(model, tokens)
    errors = np.hstack([expected_logits(model, tokens, roundoff, seed)[0] - exact for seed in range(4)])
    assert_close(draft_logits(artifact, tokens, cuts), exact, rms(errors), model.name)


def generate(artifact, prompt, count, *flags):
    path = artifact.path.with_suffix(".stats")
    tokens = artifact.generate(prompt, count, "--ignore-eos", "--stats", path, *flags)
    return tokens, json.loads(path.read_text())


def compile_report(source, folder, *flags):
    result = succeed(COMPILE, source, "--target", "cuda", "--arch", "sm_90", "--report", folder / "report.json", *flags)
    return json.loads((folder / "report.json").read_text()), result.stdout + result.stderr


@pytest.mark.parametrize("model", [V3_DRAFT, V32_DRAFT], ids=lambda model: model.name)
def test_its_logits_follow_the_reference(compiled, model):
    check_draft(compiled(CPU, model), model, model.prompt, [60, 61, 65], CPU.roundoff)


@pytest.mark.parametrize("model", [V3_DRAFT, V32_DRAFT], ids=lambda model: model.name)
@pytest.mark.parametrize("target", [CPU, pytest.param(GPU, marks=pytest.mark.gpu)], ids=lambda device: device.name)
def test_a_step_without_guesses_leaves_the_same_cache(compiled, target, model):
    artifact, tokens = compiled(target, model), model.prompt

    def last_logits(only_caches):
        spans = itertools.pairwise([0, 60, 61, 63, 66, 67])
        *earlier, last = ({"sequence": 0, "tokens": tokens[a:b], "following": tokens[a + 1 : b + 1]} for a, b in spans)
        return artifact.run_chunks([*([each | {"only_caches": only_caches}] for each in earlier), [last]])[0][-1]

    assert np.array_equal(last_logits(True), last_logits(False))
    programs = json.loads((artifact.path / "plan-0.json").read_text())["draft"]["programs"]
    assert all(each["guess_launches"] > len(each["launches"]) / 3 for each in programs)


@pytest.mark.gpu
def test_it_follows_the_reference_on_a_gpu(compiled):
    GPU.require()
    random, tokens = np.random.default_rng(0), V3_DRAFT.prompt[:1]
    while len(tokens) < 26:  # of which none lets rounding tip a choice of experts
        longer = [*tokens, int(random.integers(160))]
        if min(expected_logits(V3_DRAFT, longer)[1].min(), V3_DRAFT.evaluate(longer).margins.min()) > SAFE_MARGIN:
            tokens = longer
        elif len(tokens) == 1:
            tokens = longer[1:]
    check_draft(compiled(GPU, V3_DRAFT), V3_DRAFT, tokens, [20, 21, 24], GPU.roundoff)


def test_the_model_runs_without_it(compiled, device):
    V3_DRAFT.check(compiled(device, V3_DRAFT).logits(V3_DRAFT.prompt[:6], "--prefill", 4), device.roundoff)


def test_a_further_guess_starts_from_the_drafts_own_state(compiled):
    """Each job may only take the tokens that the reference guesses, so a guess stands just where it is that one."""
    jobs = []
    for length in (1, 7, 30, 66):
        prompt, answer = V3_DRAFT.prompt[:length], [length]
        evaluation = V3_DRAFT.evaluate(prompt)
        states = evaluation.states
        for _ in range(2):
            own = evaluation.draft_states(states, prompt[1:] + answer)[-1:]
            answer.append(int(evaluation.head(own).argmax()))
            states = np.vstack([states, own])
        jobs.append({"prompt": prompt, "max_tokens": 4, "allowed": [[token] for token in answer]})
    assert serve(compiled(CPU, V3_DRAFT), 8, jobs, drafts=True)["accepted"] == 2 * len(jobs)


def test_the_report_counts_it_apart(tmp_path):
    folder = V32_DRAFT.write(tmp_path / "checkpoint")
    report, summary = compile_report(folder, tmp_path, "--cache-memory", "1GiB")
    assert "model.layers.2" in summary and "left out" not in summary
    assert report.pop("draft_cache_bytes_per_token") == report["cache_bytes_per_token"] // 2
    assert 2 * 256 * 128 < report.pop("draft_weight_bytes") < report["weight_bytes"]
    assert "model.layers.2.eh_proj" in [linear["name"] for linear in report.pop("draft_linears")]

    without, _ = compile_report(folder, tmp_path, "--cache-memory", "1GiB", "--no-draft")
    assert (without.pop("draft_weight_bytes"), without.pop("draft_cache_bytes_per_token")) == (0, 0)
    assert report == without


@pytest.mark.parametrize("lost", ["hnorm.weight", "mlp.experts.7.up_proj.scales", "self_attn.indexer.k_norm.bias"])
def test_a_part_of_it_is_left_out_with_the_reason(tmp_path, lost):
    model = replace(V32_DRAFT)
    del model.checkpoint.tensors[f"model.layers.2.{lost}"]
    folder = model.write(tmp_path / "checkpoint")
    report, summary = compile_report(folder, tmp_path)
    assert f"left out: the tensor model.layers.2.{lost} is missing\n" in summary
    assert "warning: model.layers.2" not in summary
    (folder / "config.json").write_text(json.dumps({**model.config, "num_nextn_predict_layers": 0}))
    assert compile_report(folder, tmp_path)[0] == report


def test_damage_in_it_names_the_way_around(tmp_path):
    model = replace(V3_DRAFT)
    name = "model.layers.2.hnorm.weight"
    tensors = model.checkpoint.tensors
    tensors[name] = replace(tensors[name], data=b"\xff" * len(tensors[name].data))
    folder = model.write(tmp_path / "checkpoint")
    assert "--no-draft" in refuse(COMPILE, folder, "--target", "cpu", "-o", tmp_path / "out")
    succeed(COMPILE, folder, "--target", "cpu", "-o", tmp_path / "out", "--no-draft")


def test_a_config_alone_has_none(tmp_path):
    report, summary = compile_report(V3_DRAFT.write(tmp_path / "checkpoint") / "config.json", tmp_path)
    assert report["draft_weight_bytes"] == 0
    assert "left out: a config alone" in summary


@pytest.mark.parametrize("stage", ["frontend", "fuse", "plan-memory"])
def test_a_dump_keeps_both_entry_points(compiled, tmp_path, stage):
    folder, dump = V3_DRAFT.write(tmp_path / "checkpoint"), tmp_path / "dump.mlir"
    dump.write_text(succeed(COMPILE, folder, *CPU.flags, "--stop-after", stage).stdout)
    succeed(COMPILE, dump, "--weights", folder, "-o", tmp_path / "artifact")
    again, first = contents_of(tmp_path / "artifact"), contents_of(compiled(CPU, V3_DRAFT).path)
    assert all(again[name] == first[name] for name in first if name != "manifest.json")


def test_ranks_guess_as_one_does(storyteller, tmp_path):
    result = succeed(COMPILE, STORYTELLER, *CPU.flags, "--tp", 2, "-o", tmp_path / "artifact")
    assert "every rank holds" not in result.stderr
    sharded = Sharded.of(CPU.artifact_at(tmp_path / "artifact"), 2)
    (tokens, stats), (expected, alone) = (
        generate(each, [0, 9], 40, "--draft", "mtp") for each in (sharded, storyteller)
    )
    assert tokens == expected
    assert stats["accepted"] == alone["accepted"] > 0
    assert generate(sharded, [0, 9], 40, "--draft", "lookup")[0] == expected


@pytest.mark.parametrize("source", ["mtp", "auto"])
def test_the_trained_layer_saves_steps_and_changes_no_token(storyteller, source):
    expected, _ = generate(storyteller, [0], 150, "--draft", "none")
    tokens, stats = generate(storyteller, [0], 150, "--draft", source)
    assert tokens == expected
    assert stats["accepted"] == 150 - stats["steps"] > 30


def test_it_takes_memory_only_where_it_runs_and_fits(storyteller):
    flags = (storyteller.path, "--tokens", storyteller.token_file([0]), "--generate", 30, "--ignore-eos")

    def layer_fits(size):
        return attempt(RUN, *flags, "--draft", "mtp", "--gpu-memory", size).returncode == 0

    enough = bisect.bisect(range(1 << 26), False, lo=1, key=layer_fits)
    whole = succeed(RUN, *flags)
    assert not whole.stderr
    # With just enough, a step would have no room for a guess.
    for size, source in itertools.product((enough - 1, enough), ("none", "lookup", "auto")):
        capped = succeed(RUN, *flags, "--gpu-memory", size, "--draft", source)
        assert capped.stdout == whole.stdout
        assert ("the draft layer does not fit" in capped.stderr) == (source == "auto")
    assert "--draft lookup saves" in refuse(RUN, *flags, "--gpu-memory", "1KiB", "--draft", "mtp")
    # Here it fits, but leaves only a page of context.
    with run_server(storyteller, "--gpu-memory", enough) as server:
        assert server.complete(prompt="Tom", max_tokens=5)["text"]
        assert "the draft layer does not fit" in server.log.read_text()


def test_auto_keeps_the_steps_that_lookups_need(storyteller):
    def drafts(source, size):
        return generate(storyteller, [5, 6, 7] * 20, 20, "--draft", source, "--gpu-memory", size)[1]["drafted"] > 0

    least = bisect.bisect(range(1 << 26), False, lo=1 << 23, key=lambda size: drafts("lookup", size))
    assert not drafts("lookup", least - 1)
    assert drafts("auto", least)


def test_in_exact_no_bit_changes_under_preemption_and_prefix_reuse(storyteller):
    story = [0, *storyteller.generate([0], 139, "--ignore-eos", "--temperature", 0.7, "--seed", 1)]
    common = {"max_tokens": 60, "logprobs": 2}
    jobs = [
        {"prompt": story, **common},
        {"prompt": story[:128], **common, "frequency_penalty": 0.1},
        {"prompt": story[:60], **common, "temperature": 0.5, "seed": 1, "prompt_logprobs": 1},
        {"prompt": story[:1], **common, "temperature": 1, "seed": 2, "allowed": [[3, 4], [4, 5], [3]]},
    ]
    plain, drafting = (serve(storyteller, 5, jobs, jobs[::-1], drafts=drafts) for drafts in (False, True))
    assert drafting["preemptions"] > 0
    assert any(answer["cached_tokens"] > 0 for answer in drafting["answers"])
    assert 60 < drafting["accepted"] < drafting["drafted"]
    for without, answer in zip(plain["answers"], drafting["answers"], strict=True):
        assert {**answer, "cached_tokens": 0} == {**without, "cached_tokens": 0}


@needs_reference
def test_the_reference_checkpoint(device, tmp_path):
    artifact = device.compile(REFERENCE, tmp_path / "artifact")
    tokens = [int(word) for word in (REFERENCE / "expected/tokens.txt").read_text().replace(",", " ").split()]
    expected = np.load(REFERENCE / "expected/mtp_logits.npy")
    errors = rms(draft_logits(artifact, tokens, [90, 91, 95]) - expected) / rms(expected)
    if device is not CPU:  # rounding tips the choice of experts in a few rows
        assert np.quantile(errors, 0.8) < 0.02 and np.median(errors[90:]) < 0.02
        return
    assert errors.max() < 1e-4

    greedy = json.loads((REFERENCE / "expected/greedy.json").read_text())
    prompt, answer, guesses = greedy["prompt"], greedy["tokens"], greedy["drafts"]
    assert draft_logits(artifact, prompt + answer, [8])[len(prompt) - 1 : -1].argmax(axis=1).tolist() == guesses
    last, hits = 0, []
    while last + 2 < len(answer):
        hits.append(guesses[last] == answer[last + 1])
        last += 1 + hits[-1]
    tokens, stats = generate(artifact, prompt, len(answer), "--draft", "mtp", "--draft-tokens", 1)
    assert (tokens, stats["drafted"], stats["accepted"]) == (answer, len(hits), sum(hits))
