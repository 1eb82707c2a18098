"""Models with windows under the scheduler and in sessions: their answers, and the pages that they hold."""

import json
from contextlib import closing

import numpy as np
import pytest
from harness import c_api
from harness.devices import CPU
from harness.tools import BUILD, COMPILE, succeed
from test_families import LLAMA

PAGE, WINDOW = 64, 70
MIXED = LLAMA.with_config(layer_types=["sliding_attention", "full_attention"], sliding_window=WINDOW)
SLIDING = LLAMA.with_config(layer_types=["sliding_attention"] * 2, sliding_window=WINDOW)
TEXT = np.random.default_rng(1).integers(0, LLAMA.config["vocab_size"], 1400).tolist()

each_model = pytest.mark.parametrize("model", [MIXED, SLIDING], ids=["mixed", "sliding"])


def serve(artifact, cache_pages, *waves):
    path = artifact.path.with_suffix(".jobs")
    path.write_text(json.dumps({"cache_tokens": cache_pages * PAGE, "waves": waves}))
    result = json.loads(succeed(BUILD / "test/run-jobs", artifact.path, path).stdout)
    assert result["used_pages"] == 0
    return result


def job(prompt, count):
    return {"prompt": prompt, "max_tokens": count, "temperature": 1, "seed": len(prompt), "logprobs": 0}


def check(model, asked, answer):
    assert len(answer["tokens"]) == asked["max_tokens"]
    logits = model.evaluate(asked["prompt"] + answer["tokens"][:-1]).logits[len(asked["prompt"]) - 1 :]
    expected = logits[np.arange(len(logits)), answer["tokens"]] - np.logaddexp.reduce(logits, axis=1)
    assert answer["logprobs"] == pytest.approx(expected, abs=1e-3)


@each_model
def test_a_long_prompt_in_chunks_and_again_from_the_cache(compiled, model):
    jobs = [job(TEXT[:1300], 70), job(TEXT[:1300], 70), job(TEXT[:1280], 3), job(TEXT[:200], 3)]
    result = serve(compiled(CPU, model), 22, *([each] for each in jobs))
    assert result["pages"] == (44 if model is MIXED else 22)
    assert [answer["cached_tokens"] for answer in result["answers"]] == [0, 1280, 1279, 192]
    for asked, answer in zip(jobs, result["answers"], strict=True):
        check(model, asked, answer)


@each_model
def test_short_jobs_are_not_preempted_where_the_cache_is_one_context(compiled, model):
    jobs = [job(TEXT[start : start + 10], 130) for start in range(0, 200, 10)]
    result = serve(compiled(CPU, model), model.config["max_position_embeddings"] // PAGE, jobs)
    assert result["preemptions"] == 0
    assert [len(answer["tokens"]) for answer in result["answers"]] == [130] * 20


@each_model
def test_preempted_jobs_resume_with_the_same_bits(compiled, model):
    artifact = compiled(CPU, model)
    jobs = [job(TEXT[start : start + 50 + start // 100], 250) for start in range(0, 500, 100)]
    crowded = serve(artifact, 6, jobs)
    assert crowded["preemptions"] > 0
    for asked, answer in zip(jobs, crowded["answers"], strict=True):
        check(model, asked, answer)
        assert [{**answer, "cached_tokens": 0}] == serve(artifact, 6, [asked])["answers"]


@each_model
def test_a_session_goes_back_within_its_window_or_starts_over(compiled, model):
    artifact = compiled(CPU, model)
    with closing(c_api.Model(artifact.path)) as opened, closing(c_api.Session(opened, context=1500)) as session:
        for length, cached in [(1400, 0), (1000, 999), (300, 0), (400, 300)]:
            with closing(c_api.Session(opened, context=2 * length)):  # the cache moves as it grows
                answer = session.generate(TEXT[:length], c_api.Sampling(), max_tokens=1)
            assert (answer.tokens, answer.cached_tokens) == (artifact.generate(TEXT[:length], 1), cached)
        np.testing.assert_array_equal(session.logits(TEXT[:410], 15), artifact.logits(TEXT[:410])[-15:])


def test_the_benchmark_rewinds_to_its_depth_and_counts_only_the_keys_in_a_window(compiled):
    def attention_at(depth):
        flags = ("--depth", depth, "--prompt-length", 200, "--generate", 150, "--batch", 2, "--repeats", 2)
        figures = json.loads(compiled(CPU, SLIDING).run("--profile", "--json", *flags).stdout)
        kernels = figures["prompt_kernels"] + figures["decode_kernels"]
        return [(each["bytes"], each["operations"]) for each in kernels if "attention" in each["op"]]

    assert attention_at(200) == attention_at(900) != attention_at(0)


@each_model
def test_the_report_counts_windows_for_each_sequence(tmp_path, model):
    (tmp_path / "config.json").write_text(json.dumps(model.config))
    succeed(COMPILE, tmp_path / "config.json", *CPU.flags, "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    row = 2 * model.config["num_key_value_heads"] * model.config["head_dim"] * 4
    windows = model.config["layer_types"].count("sliding_attention")
    assert report["cache_bytes_per_token"] == (2 - windows) * row
    assert report["cache_bytes_per_sequence"] == windows * 3 * PAGE * row
