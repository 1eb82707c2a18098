"""Greedy generation, the benchmark's figures, and random weights."""

import json

import numpy as np
import pytest
from harness.devices import CPU, EMULATED_HOPPER
from harness.models import V2_LITE, V2_RAGGED
from harness.tools import contents_of

PROMPT = V2_LITE.prompt[:6]
BENCH = ("--bench", "--json", "--repeats", 1)


@pytest.fixture(scope="module")
def continuation():
    tokens = list(PROMPT)
    for _ in range(8):
        evaluation = V2_LITE.evaluate(tokens)
        second, best = np.sort(evaluation.logits[-1])[-2:]
        assert min(best - second, evaluation.margins[-1]) > 1e3 * CPU.roundoff, "rounding could tip this choice"
        tokens.append(int(evaluation.logits[-1].argmax()))
    return tokens[len(PROMPT) :]


def test_generation_follows_the_reference(compiled, continuation):
    assert compiled(CPU, V2_LITE).generate(PROMPT, 8, "--ignore-eos") == continuation


def test_generation_takes_the_largest_of_the_devices_own_logits(compiled, device):
    artifact = compiled(device, V2_LITE)
    generated = artifact.generate(PROMPT, 8, "--ignore-eos")
    logits = artifact.logits(PROMPT + generated[:-1], "--prefill", len(PROMPT))
    assert generated == logits[len(PROMPT) - 1 :].argmax(axis=1).tolist()


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_each_end_token_stops_generation(checkpoint, tmp_path, continuation, file):
    unused = min(set(range(10)) - set(continuation))
    (checkpoint / file).write_text(json.dumps({**V2_LITE.config, "eos_token_id": [unused, continuation[3]]}))
    artifact = CPU.compile(checkpoint, tmp_path / "artifact")
    assert artifact.generate(PROMPT, 8) == continuation[: continuation.index(continuation[3]) + 1]
    assert artifact.generate(PROMPT, 8, "--ignore-eos") == continuation


def test_generating_nothing(compiled):
    assert compiled(CPU, V2_LITE).generate(PROMPT, 0) == []


def test_benchmark_fields(compiled, device):
    artifact = compiled(device, V2_LITE)
    alone = json.loads(artifact.run(*BENCH, "--prompt-length", 4, "--generate", 2, "--depth", 3).stdout)
    assert alone["prefill_tokens_per_second"] > 0
    assert alone["decode_tokens_per_second"] > 0
    assert alone["experts_per_layer"] == V2_LITE.config["num_experts_per_tok"]
    assert 0 < alone["weight_bytes_per_token"] < (artifact.path / "weights-0.bin").stat().st_size

    batch = json.loads(artifact.run(*BENCH, "--prompt-length", 0, "--generate", 1, "--batch", 8).stdout)
    assert batch["prefill_tokens_per_second"] == 0
    assert alone["experts_per_layer"] < batch["experts_per_layer"] <= V2_LITE.config["n_routed_experts"]
    assert batch["weight_bytes_per_token"] < alone["weight_bytes_per_token"] / 4


def test_the_benchmark_counts_the_experts_of_each_token_that_reads_its_own(compiled):
    figures = compiled(EMULATED_HOPPER, V2_LITE).run(*BENCH, "--prompt-length", 0, "--generate", 1, "--batch", 2)
    assert json.loads(figures.stdout)["experts_per_layer"] == 2 * V2_LITE.config["num_experts_per_tok"]


def with_random_weights(model, folder, seed):
    folder.mkdir()
    (folder / "any name.txt").write_text(json.dumps(model.config))
    return CPU.compile(folder / "any name.txt", folder / "artifact", "--random-weights", seed)


def test_random_weights_follow_their_seed(tmp_path):
    first, again, other = (with_random_weights(V2_RAGGED, tmp_path / str(i), seed) for i, seed in enumerate((1, 1, 2)))
    assert contents_of(first.path) == contents_of(again.path)
    assert not np.array_equal(first.logits([1, 2, 3]), other.logits([1, 2, 3]))


def test_random_weights_stay_finite_and_use_every_expert(tmp_path):
    artifact = with_random_weights(V2_LITE.with_config(num_hidden_layers=24, n_routed_experts=16), tmp_path / "deep", 7)
    logits = artifact.logits(range(32))
    assert np.isfinite(logits).all()
    assert len(set(logits.argmax(axis=1))) > 8
    # If the choices are even, 64 tokens miss one of 16 experts once in 300 layers.
    figures = json.loads(artifact.run(*BENCH, "--prompt-length", 0, "--generate", 1, "--batch", 64).stdout)
    assert figures["experts_per_layer"] > 15
