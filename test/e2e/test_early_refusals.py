"""A model on the hub that cannot run is refused before its weights are downloaded."""

import json
from dataclasses import replace

import pytest
from harness.checkpoint import fp8
from harness.devices import CPU
from harness.hub import NAME, running_hub
from harness.models import V2_LITE, V3_MIXED
from harness.texts import tokenizer
from harness.tools import COMPILE, attempt, contents_of, expect_status

SHARDED = replace(V2_LITE, shards=2)
ADAPTER = {"adapter_config.json": {"peft_type": "LORA"}, "adapter_model.safetensors": "its weights"}


@pytest.fixture
def fetch(tmp_path):
    def compile_from_hub(model, changes, files, *flags, output=True, target=CPU.flags):
        """The result, and whether any weights were asked for."""
        config = {key: value for key, value in (model.config | changes).items() if value is not None}
        texts = {name: json.dumps(each).encode() for name, each in ({"config.json": config} | files).items()}
        with running_hub() as hub:
            hub.publish(contents_of(model.write(tmp_path / "checkpoint")) | texts)
            env = {"HF_HOME": tmp_path / "home", "HF_ENDPOINT": hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
            outputs = ("-o", tmp_path / "artifact") if output else ()
            result = attempt(COMPILE, NAME, *target, *outputs, *flags, env=env)
        return result, any("/store/" in request.path and request.method == "GET" for request in hub.requests)

    return compile_from_hub


@pytest.mark.parametrize(
    ("changes", "files", "cause"),
    [
        ({"hidden_act": "gelu"}, {}, "hidden_act"),
        ({"num_hidden_layers": 1}, {}, "does not use: model.layers.1."),
        ({"num_hidden_layers": 3}, {}, "model.layers.2.input_layernorm.weight is missing"),
        ({"quantization_config": {"quant_method": "gptq", "dynamic": {"+:.*": {"bits": 8}}}}, {}, "dynamic"),
        ({"quantization_config": None}, {"hf_quant_config.json": {"quantization": {"quant_algo": "W8A16"}}}, "W8A16"),
        ({}, ADAPTER, "adapter_config.json"),
        ({}, {"tokenizer.json": tokenizer()}, "vocab_size"),
    ],
    ids=["config", "unused", "missing", "a_layers_format", "side_file", "adapter", "tokenizer"],
)
def test_refused(fetch, changes, files, cause):
    result, has_downloaded = fetch(SHARDED, changes, files)
    assert cause in expect_status(result, 1).stderr
    assert not has_downloaded


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({"kv_lora_rank": 2048}, ("--target", "cuda", "--report", "report.json"), "The CUDA attention takes"),
        ({}, ("--target", "cuda", "--nvrtc", "absent.so", "-o", "artifact"), "absent.so"),
        ({}, (*CPU.flags, "-o", "checkpoint"), "is not an artifact"),
        ({}, (*CPU.flags, "-o", "checkpoint/config.json/artifact"), "config.json"),
        ({}, (*CPU.flags, "--report", "checkpoint/config.json"), "would replace"),
    ],
    ids=["lowering", "nvrtc", "taken_output", "output_in_a_file", "report"],
)
def test_a_compile_that_would_fail(fetch, tmp_path, monkeypatch, changes, flags, cause):
    monkeypatch.chdir(tmp_path)
    result, has_downloaded = fetch(V2_LITE, changes, {}, *flags, output=False, target=())
    assert cause in expect_status(result, 1).stderr
    assert not has_downloaded
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint", "home"]


@pytest.mark.parametrize(
    ("model", "changes", "files", "flags"),
    [
        (V3_MIXED, {}, {}, ()),
        (V2_LITE, {}, {"adapter_config.json": {}}, ()),
        (replace(SHARDED, format_of=lambda _: fp8(128)), {"quantization_config": None}, {}, ()),
        (SHARDED, {"num_hidden_layers": 1}, {}, ("--ignore-tensors", "model.layers.1.*")),
        (SHARDED, {}, ADAPTER, ("--ignore-tensors", "base_model.*")),
    ],
    ids=["draft", "merged_adapter", "unannounced_fp8", "ignored_tensors", "ignored_adapter"],
)
def test_accepted(fetch, model, changes, files, flags):
    """The configs have no nulls, so only V2's tensors show that it has no `q_lora_rank`."""
    result, has_downloaded = fetch(model, changes, files, *flags)
    expect_status(result, 0)
    assert has_downloaded
