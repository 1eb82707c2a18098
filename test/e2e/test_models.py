"""Whole models against the reference."""

import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import BF16, F16, F32, awq
from harness.devices import CPU, CPU_ARCHITECTURES, CPU_FAST, Artifact, require_cpu_architecture
from harness.models import (
    V2_LARGE_VALUES,
    V2_LARGE_VALUES_3_DENSE,
    V2_LITE,
    V2_RAGGED,
    V3_MIXED,
    YARN,
    awq_settings,
)
from harness.numbers import BFLOAT16_ROUNDOFF

MODELS = [V2_LITE, V2_RAGGED, V3_MIXED, V2_LARGE_VALUES, V2_LARGE_VALUES_3_DENSE]
# The steps after it decode across the end of a cache page.
PREFILL = ("--prefill", 62)

each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


@each_model
def test_prompt_then_decoding(compiled, device, model):
    model.check(compiled(device, model).logits(model.prompt, *PREFILL), device.roundoff)


@each_model
def test_fast_precision(compiled, model):
    model.check(compiled(CPU_FAST, model).logits(model.prompt, *PREFILL), CPU_FAST.roundoff)


@pytest.mark.parametrize("model", [V2_LARGE_VALUES, V2_LARGE_VALUES_3_DENSE], ids=lambda model: model.name)
def test_large_values_do_pass_float16(model):
    assert model.evaluate(model.prompt).largest_activation > np.finfo(np.float16).max


def test_the_tolerance_tells_a_slightly_different_model_apart():
    other = V2_LITE.with_config(rope_scaling={**YARN, "mscale": 0.65, "mscale_all_dim": 0.65})
    with pytest.raises(AssertionError, match="results are wrong"):
        V2_LITE.check(other.evaluate(V2_LITE.prompt).logits, BFLOAT16_ROUNDOFF)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        pytest.param(V3_MIXED, ("--no-absorb",), id="no_absorb"),
        pytest.param(V2_LITE, ("--marlin-rule", "pad", "--force-fallback", "*.experts.*"), id="pad_and_force_fallback"),
    ],
)
def test_options_keep_the_logits(compiled, device, model, flags):
    model.check(compiled(device, model, *flags).logits(model.prompt, *PREFILL), device.roundoff)


@pytest.mark.parametrize(("batch", "prefill", "length"), [(2, 0, 5), (3, 66, 70), (17, 3, 6)])
def test_other_sequences_keep_the_logits(compiled, device, batch, prefill, length):
    logits = compiled(device, V2_LITE).logits(V2_LITE.prompt[:length], "--prefill", prefill, "--batch", batch)
    V2_LITE.check(logits, device.roundoff)


@pytest.mark.parametrize("model", [V2_LITE, V3_MIXED], ids=lambda model: model.name)
def test_prompt_chunks_on_shuffled_pages(compiled, device, model):
    ends = [0, 17, 18, 27, 65, 66, 70]
    steps = [{0: model.prompt[ends[i] : ends[i + 1]], 1: [i + 1]} for i in range(len(ends) - 1)]
    logits, _ = compiled(device, model).run_steps(steps, shuffle_pages=True)
    model.check(logits[[sequence == 0 for step in steps for sequence in step for _ in step[sequence]]], device.roundoff)


@pytest.mark.hopper_only
def test_steps_of_a_few_tokens(compiled, device):
    artifact, prompt = compiled(device, V2_LITE), V2_LITE.prompt
    steps = [{0: prompt[a:b]} for a, b in itertools.pairwise([0, 2, 5, 9, 11])] + [{0: prompt[11:12], 1: [1]}]
    logits = artifact.run_steps(steps, shuffle_pages=True)[0][:-1]
    V2_LITE.check(logits, device.roundoff)
    for length in (2, 3):  # of which only the last has logits
        assert artifact.generate(prompt[:length], 1) == [logits[length - 1].argmax()]


def test_the_same_call_gives_the_same_bits(compiled, device):
    artifact = compiled(device, V2_LITE)
    first, second = (artifact.logits(V2_LITE.prompt[:24], "--prefill", 20, "--batch", 2) for _ in range(2))
    assert first.tobytes() == second.tobytes()


def test_the_thread_count_keeps_the_bits(compiled):
    one, three = (compiled(CPU, V2_LITE).logits(V2_LITE.prompt, *PREFILL, "--threads", count) for count in (1, 3))
    assert one.tobytes() == three.tobytes()


def test_an_artifact_is_complete_and_can_be_moved(checkpoint, tmp_path):
    made = CPU.compile(checkpoint, tmp_path / "artifact")
    shutil.rmtree(checkpoint)
    moved = Artifact(made.path.rename(tmp_path / "another name"))
    V2_LITE.check(moved.logits(V2_LITE.prompt), CPU.roundoff)


@pytest.mark.parametrize("precision", [CPU, CPU_FAST], ids=["exact", "fast"])
@pytest.mark.parametrize("arch", CPU_ARCHITECTURES)
def test_cpu_architectures(compiled, monkeypatch, precision, arch):
    require_cpu_architecture(arch, monkeypatch)
    # Each model meets each architecture and each precision.
    model = (V2_RAGGED, V3_MIXED)[(list(CPU_ARCHITECTURES).index(arch) + (precision is CPU_FAST)) % 2]
    model.check(compiled(precision, model, "--arch", arch).logits(model.prompt, *PREFILL), precision.roundoff)


def unquantised(form):
    return replace(V2_LITE, format_of=lambda _: form, element=form.element).with_config(quantization_config=None)


def one_group(layer):
    return awq(V2_LITE.checkpoint.weights[f"{layer}.weight"].shape[1])


VARIANTS = {
    "f16": unquantised(F16),
    "bf16": unquantised(BF16),
    "f32": unquantised(F32),
    "one_group": replace(V2_LITE, format_of=one_group).with_config(quantization_config=awq_settings(-1)),
    "awq_that_the_config_does_not_mention": V2_LITE.with_config(quantization_config=None),
    "yarn_without_mscale": V2_LITE.with_config(rope_scaling=YARN),
    "no_dense_layer": V2_LITE.with_config(first_k_dense_replace=0),
    "no_expert_layer": V2_LITE.with_config(first_k_dense_replace=2),
    "no_shared_expert": V2_LITE.with_config(n_shared_experts=None),
    "v2_with_query_rank": V2_LITE.with_config(q_lora_rank=96),
    "v3_without_query_rank": V3_MIXED.with_config(q_lora_rank=None, rope_interleave=True, norm_topk_prob=False),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_config_variants(compiled, variant):
    model = VARIANTS[variant]
    model.check(compiled(CPU, model).logits(model.prompt, *PREFILL), CPU.roundoff)


def newer_spelling(config, _folder):
    yarn = dict(config.pop("rope_scaling"))
    config["rope_parameters"] = {"rope_type": yarn.pop("type"), "rope_theta": config.pop("rope_theta"), **yarn}
    config["dtype"] = config.pop("torch_dtype")


def settings_in_their_own_file(config, folder):
    group = config.pop("quantization_config")["group_size"]
    (folder / "quant_config.json").write_text(json.dumps({"w_bit": 4, "q_group_size": group, "version": "GEMM"}))


# The first model's theta is not the default, and the second's tensors alone do not show its group size.
@pytest.mark.parametrize(("model", "respell"), [(V3_MIXED, newer_spelling), (V2_RAGGED, settings_in_their_own_file)])
def test_other_spellings_of_the_config(tmp_path, model, respell):
    folder, config = model.write(tmp_path / "checkpoint"), dict(model.config)
    respell(config, folder)
    (folder / "config.json").write_text(json.dumps(config))
    model.check(CPU.compile(folder, tmp_path / "artifact").logits(model.prompt), CPU.roundoff)
