"""The scheduler on real artifacts. test/unit has its policies, on a fake model."""

import json
import sys

import numpy as np
import pytest
from harness.devices import CPU
from harness.models import SAFE_MARGIN, V2_LITE
from harness.numbers import assert_close
from harness.reference import rms
from harness.tools import BUILD, COMPILE, ROOT, V2_LITE_CONFIG, succeed

PROMPT = V2_LITE.prompt
PAGE = 64


def serve(artifact, cache_pages, *waves, drafts=False):
    path = artifact.path.with_suffix(".jobs")
    path.write_text(json.dumps({"cache_tokens": cache_pages * PAGE, "waves": waves, "drafts": drafts}))
    result = json.loads(succeed(BUILD / "test/run-jobs", artifact.path, path, env=artifact.env).stdout)
    assert result["used_pages"] == 0
    return result


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def whole_rows(answer):
    return np.array([[logprob for _, logprob in sorted(row)] for row in answer["top"]])


def forced(length, count):
    """Continues the start of PROMPT with `count` copies of its next token, and returns all of each distribution."""
    vocabulary = V2_LITE.config["vocab_size"]
    bias = [[PROMPT[length], 100]]
    return {"prompt": PROMPT[:length], "max_tokens": count, "logit_bias": bias, "logprobs": vocabulary}


def test_one_stream_is_what_the_runner_generates(compiled, device):
    artifact = compiled(device, V2_LITE)
    (answer,) = serve(artifact, 1, [{"prompt": PROMPT[:6], "max_tokens": 8}])["answers"]
    assert answer["tokens"] == artifact.generate(PROMPT[:6], 8, "--ignore-eos")


def test_scored_repeated_and_shared_prompts_follow_the_reference(compiled, device):
    scored = {**forced(69, 1), "prompt_logprobs": V2_LITE.config["vocab_size"]}
    crowd = [{"prompt": [7] * 3, "max_tokens": 6}, forced(66, 1), {"prompt": [8], "max_tokens": 7}]
    result = serve(compiled(device, V2_LITE), 4, [scored], [forced(64, 1)], crowd)
    first, repeated, _, shared, _ = result["answers"]
    assert [answer["cached_tokens"] for answer in (first, repeated, shared)] == [0, 63, 64]
    assert [answer["tokens"] for answer in (first, repeated, shared)] == [[PROMPT[69]], [PROMPT[64]], [PROMPT[66]]]

    # A log-softmax differs from the logits by a constant in each row.
    constants = np.logaddexp.reduce(V2_LITE.evaluate(PROMPT[:69]).logits, axis=1, keepdims=True)
    rows = whole_rows(first)
    assert first["logprobs"] == rows[np.arange(69), PROMPT[1:]].tolist()
    V2_LITE.check(rows + constants, device.roundoff)
    rows[63], rows[65] = whole_rows(repeated)[0], whole_rows(shared)[0]
    V2_LITE.check(rows + constants, device.roundoff)


def test_a_preempted_job_resumes_on_the_device(compiled, device):
    artifact = compiled(device, V2_LITE)
    oldest = {"prompt": [7] * 60, "max_tokens": 7}
    result = serve(artifact, 2, [oldest, forced(40, 8)])
    assert result["preemptions"] == 1
    answer = result["answers"][1]
    assert answer["tokens"] == [PROMPT[40]] * 8
    tokens = PROMPT[:40] + answer["tokens"][:-1]
    exact = V2_LITE.evaluate(tokens)
    assert exact.margins[39:].min() > SAFE_MARGIN, "rounding could tip a choice of experts"
    errors = np.hstack([V2_LITE.evaluate(tokens, device.roundoff, seed).logits - exact.logits for seed in range(4)])
    constants = np.logaddexp.reduce(exact.logits[39:], axis=1, keepdims=True)
    assert_close(whole_rows(answer) + constants, exact.logits[39:], rms(errors[39:]), "the resumed job")


def test_each_job_of_a_step_has_its_own_draws(compiled, device):
    job = {"prompt": PROMPT[:3], "max_tokens": 6, "temperature": 2}
    scored = {"prompt": PROMPT[:4], "max_tokens": 0, "prompt_logprobs": 0}
    jobs = [
        scored,
        {**job, "seed": 1},
        {**job, "seed": 2},
        {**job, "temperature": 0, "logprobs": 1},
        {**job, "seed": 1},
    ]
    _, first, other, greedy, again = serve(compiled(device, V2_LITE), 5, jobs)["answers"]
    assert greedy["tokens"] == [top[0][0] for top in greedy["top"]]
    assert greedy["tokens"] != first["tokens"] == again["tokens"] != other["tokens"]


def test_in_exact_a_seeded_job_gets_the_same_bits_alone_and_under_load(compiled):
    artifact, random = compiled(CPU, V2_LITE), np.random.default_rng(1)
    texts = random.integers(0, V2_LITE.config["vocab_size"], (3, 300)).tolist()
    jobs = [
        {
            "prompt": texts[seed % 3][:length],
            "max_tokens": 70,
            "temperature": 1,
            "seed": seed,
            "logprobs": 2,
            **({"frequency_penalty": 0.5} if seed % 2 else {}),
            **({"prompt_logprobs": 1} if seed % 4 == 0 else {}),
        }
        for seed, length in enumerate((300, 1, 128, 65, 200, 63, 256, 129))
    ]
    loaded = serve(artifact, 8, jobs, jobs[::-1])
    assert loaded["preemptions"] > 0
    assert any(answer["cached_tokens"] > 0 for answer in loaded["answers"])
    for index, job in enumerate(jobs):
        (alone,) = serve(artifact, 8, [job])["answers"]
        assert len(set(alone["tokens"])) > 20
        for answer in (loaded["answers"][index], loaded["answers"][-1 - index]):
            assert {**answer, "cached_tokens": 0} == alone


def test_rows_of_a_wide_vocabulary_come_in_slices(tmp_path):
    """A slice holds 40 of these rows, and two threads share it."""
    (tmp_path / "config.json").write_text(json.dumps({**V2_LITE.config, "vocab_size": 102400}))
    artifact = CPU.compile(tmp_path / "config.json", tmp_path / "artifact", "--random-weights", 1)
    sampled = {"prompt": [5], "max_tokens": 3, "temperature": 1}
    jobs = [{"prompt": PROMPT, "max_tokens": 0, "prompt_logprobs": 0}, *({**sampled, "seed": n} for n in range(50))]
    scored, *answers, alone = serve(artifact, 64, jobs, jobs[-1:])["answers"]
    assert scored["logprobs"] == pytest.approx(
        log_softmax(artifact.logits(PROMPT))[np.arange(69), PROMPT[1:]], abs=1e-5
    )
    assert len({tuple(answer["tokens"]) for answer in answers}) == 50
    assert answers[-1] == alone


def adjusted(logits, job, earlier):
    """The logits that choose the token after the `earlier` ones."""
    ids = np.arange(len(logits))
    logits = logits + sum(bias * (ids == token) for token, bias in job.get("logit_bias", []))
    factor = np.where(np.isin(ids, job["prompt"] + earlier), job.get("repetition_penalty", 1), 1)
    times = np.bincount(earlier, minlength=len(ids))
    logits = np.where(logits > 0, logits / factor, logits * factor)
    logits -= job.get("frequency_penalty", 0) * times + job.get("presence_penalty", 0) * (times > 0)
    lists = job.get("allowed", [ids])
    return np.where(np.isin(ids, lists[len(earlier) % len(lists)]), logits, -np.inf)


def test_masks_penalties_and_a_bias_change_the_choice_and_not_the_logprobs(compiled, device):
    """Every choice follows from the reported distribution, also in the rows of a draft."""
    vocabulary = V2_LITE.config["vocab_size"]
    plain = {"prompt": [9, 31, 9, 31], "max_tokens": 8, "logprobs": vocabulary}
    jobs = [
        {**plain, "logit_bias": [[9, 30], [31, 25]], "frequency_penalty": 2, "presence_penalty": 1},
        {**plain, "allowed": [[9], [31, 32, vocabulary - 1]], "logit_bias": [[31, 3], [5, 100]]},
        {**plain, "allowed": [list(range(1, vocabulary, 3))], "temperature": 2, "top_k": 3},
        {**plain, "logit_bias": [[9, 20]], "repetition_penalty": 2},
        plain,
    ]
    result = serve(compiled(device, V2_LITE), 5, jobs, drafts=True)
    assert 0 < result["accepted"] < result["drafted"]
    rows = [whole_rows(answer) for answer in result["answers"]]
    assert all(each[0] == pytest.approx(rows[-1][0], abs=1e-5) for each in rows)
    ranks = []
    for job, answer, logprobs in zip(jobs[:3], result["answers"], rows, strict=False):
        for place, token in enumerate(answer["tokens"]):
            scores = adjusted(logprobs[place], job, answer["tokens"][:place])
            ranks.append((scores > scores[token] + 1e-4).sum())
            assert ranks[-1] < job.get("top_k", 1)
    assert max(ranks) > 0


def test_a_repetition_penalty_follows_the_logits_signs(compiled):
    artifact = compiled(CPU, V2_LITE)
    job = {"prompt": PROMPT[:6], "max_tokens": 30, "repetition_penalty": 1.5, "logit_bias": [[9, 2]], "logprobs": 0}
    (answer,) = serve(artifact, 1, [job], drafts=True)["answers"]
    tokens = answer["tokens"]
    logits = artifact.logits(job["prompt"] + tokens[:-1])[5:]
    assert answer["logprobs"] == pytest.approx(log_softmax(logits)[np.arange(30), tokens], abs=1e-4)
    assert tokens == [adjusted(row, job, tokens[:place]).argmax() for place, row in enumerate(logits)]
    assert tokens != serve(artifact, 1, [{**job, "repetition_penalty": 1}])["answers"][0]["tokens"]


def test_in_exact_drafts_change_no_bit_of_an_answer(compiled):
    few = {"max_tokens": 60, "logprobs": 2, "logit_bias": [[3, 9], [4, 8]]}
    jobs = [
        {"prompt": PROMPT * 2, "max_tokens": 40, "logprobs": 2},
        {"prompt": PROMPT * 2, **few, "frequency_penalty": 0.1},
        {"prompt": PROMPT[:60], **few, "temperature": 1, "seed": 1},
        {"prompt": PROMPT[:1], **few, "temperature": 1, "seed": 2, "allowed": [[3, 4], [4, 5], [3]]},
    ]
    plain, drafting = (serve(compiled(CPU, V2_LITE), 5, jobs, jobs[::-1], drafts=drafts) for drafts in (False, True))
    assert plain["drafted"] == 0 < drafting["preemptions"]
    assert 50 < drafting["accepted"] < drafting["drafted"] - 50
    for without, answer in zip(plain["answers"], drafting["answers"], strict=True):
        assert {**answer, "cached_tokens": 0} == {**without, "cached_tokens": 0}


@pytest.mark.parametrize("arch", ["sm_89", "sm_90"])
def test_v2_lite_leaves_a_cache_of_32768_tokens_in_ten_and_a_half_gib(tmp_path, arch):
    succeed(COMPILE, V2_LITE_CONFIG, "--target", "cuda", "--arch", arch, "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    logits = 256 * 102400 * 4
    working = report["weight_bytes"] + report["scratch_bytes"] + logits
    assert working + 32768 * report["cache_bytes_per_token"] <= 10.5 * 2**30


def test_the_load_generator_reports_each_case(compiled, tmp_path):
    command = (sys.executable, ROOT / "bench/serve_load.py", compiled(CPU, V2_LITE).path, "--bin", BUILD / "bin")
    sizes = ("--streams", 2, "--depth", 8, "--generate", 1000, "--prompt-length", 130, "--repeats", 1)
    succeed(*command, *sizes, "--temperature", 1, "--threads", 1, "--json", tmp_path / "figures.json")
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["turns"]["ids"]["cached_tokens"] == 128
    assert figures["turns"]["ids"]["new_tokens"] == 2 + 64
    assert figures["repeated_prompt"]["cached_tokens"] == 128
    assert [case["streams"] for case in figures["decoding"]] == [1, 2]
    for case in figures["decoding"]:
        assert case["share_of_bench"] > 0
        assert case["distinct_share"] > 0.9
        assert case["between_tokens_ms"]["median"] <= case["between_tokens_ms"]["p99"]
