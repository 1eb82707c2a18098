"""V3.2, GLM-5 and V4: their logits, their configs, and their caches under the scheduler."""

import json
from dataclasses import replace

import numpy as np
import pytest
from harness.checkpoint import fp8
from harness.devices import CPU, CPU_FAST
from harness.models import V32, YARN
from harness.ranks import Sharded
from harness.tools import COMPILE, refuse, succeed
from harness.v4 import V4
from test_cache_groups import TEXT, check, job, serve
from test_families import QWEN3, check_with_config, without

FULL, SHARED = "full", "shared"
GLM5 = replace(V32, name="glm5", prediction_layers=0).with_config(
    model_type="glm_moe_dsa", num_hidden_layers=4, num_nextn_predict_layers=0, indexer_types=[FULL, FULL, SHARED, FULL]
)
V4_FP8 = replace(V4, name="v4_fp8", format_of=lambda _: fp8(32, 32)).with_config(
    quantization_config={"quant_method": "fp8", "weight_block_size": [32, 32]}
)
V4_RELEASED_RATIOS = V4.with_config(num_hidden_layers=2, compress_ratios=[128, 4], sliding_window=128)
# Nothing is left to a close choice, which rounding could tip.
V4_UNSELECTIVE = V4.with_config(
    num_hidden_layers=2, compress_ratios=[24, 4], index_topk=17, num_hash_layers=2, num_attention_heads=9
)


@pytest.mark.parametrize("model", [V32, GLM5, V4, V4_FP8], ids=["v32", "glm5", "v4", "v4_fp8"])
def test_logits(compiled, model):
    model.check(compiled(CPU, model).logits(model.prompt, "--prefill", 61), CPU.roundoff)


def test_v4_on_each_device(compiled, device):
    device = CPU_FAST if device is CPU else device
    logits = compiled(device, V4_UNSELECTIVE).logits(V4_UNSELECTIVE.prompt, "--prefill", 61)
    V4_UNSELECTIVE.check(logits, device.roundoff)


def test_sparse_attention_without_absorption(compiled):
    V32.check(compiled(CPU, V32, "--no-absorb").logits(V32.prompt, "--prefill", 61), CPU.roundoff)


@pytest.mark.parametrize("model", [GLM5, V4_FP8], ids=["glm5", "v4"])
def test_on_two_ranks(compiled, model):
    model.check(Sharded.of(compiled(CPU, model, "--tp", "2"), 2).logits(model.prompt, "--prefill", 61), CPU.roundoff)


def test_v4_shards_its_attention_by_groups(tmp_path):
    result = succeed(COMPILE, V4.write(tmp_path), *CPU.flags, "--tp", 3, "--stop-after", "shard")
    assert result.stdout.count("model.all_reduce") == 2 * V4.config["num_hidden_layers"]
    assert "warning" not in result.stderr
    assert "wo_b takes 3 heads" in refuse(COMPILE, tmp_path, *CPU.flags, "--tp", 4, "--stop-after", "shard")


@pytest.mark.parametrize(
    "spelling",
    [{"index_topk_pattern": "FFSF"}, {"index_topk_freq": 2}, {"index_topk_pattern": GLM5.config["indexer_types"]}],
    ids=["letters", "period", "list"],
)
def test_other_ways_to_say_which_layers_share_an_indexer(tmp_path, spelling):
    check_with_config(GLM5, without(GLM5.config, "indexer_types") | spelling, tmp_path)


def test_v4s_config_as_transformers_saves_it(tmp_path):
    saved = {
        "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 24},
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "partial_rotary_factor": 0.25,
        "rope_parameters": {
            "main": {"rope_theta": 100},
            "compress": YARN | {"rope_theta": 5000, "attention_factor": 1},
        },
    }
    older = (
        "compress_ratios",
        "num_hash_layers",
        "qk_rope_head_dim",
        "rope_scaling",
        "rope_theta",
        "compress_rope_theta",
    )
    check_with_config(V4, without(V4.config, *older) | saved, tmp_path)


def test_int4_rounds_the_projections_that_releases_round(tmp_path):
    flags = (*CPU.flags, "--quantize", "int4", "--report", tmp_path / "report.json", "-o", tmp_path / "artifact")
    succeed(COMPILE, V4.write(tmp_path / "model"), *flags)
    rows = json.loads((tmp_path / "report.json").read_text())["linears"]
    plain = {
        row["name"].removeprefix("layers.1.attn.")
        for row in rows
        if row["kernel"] == "dense" and "1.attn." in row["name"]
    }
    compressors = {f"{owner}compressor.{part}" for owner in ("", "indexer.") for part in ("wkv", "wgate")}
    assert plain == {"indexer.weights_proj", *compressors}


@pytest.mark.parametrize(("model", "boundary"), [(V32, 64), (V4_RELEASED_RATIOS, 128)], ids=["v32", "v4"])
def test_the_same_bits_alone_from_a_cached_prefix_and_after_preemption(compiled, model, boundary):
    artifact = compiled(CPU, model)
    jobs = [job(TEXT[:length], 135) for length in (390, 1, 63, 127, 129, 130, 255, 256, 259)]
    cached = serve(artifact, 64, *([each] for each in jobs))["answers"]
    assert [answer["cached_tokens"] for answer in cached[2:7]] == [
        n // boundary * boundary for n in (63, 127, 129, 130, 255)
    ]
    crowded = serve(artifact, 10, jobs)
    assert crowded["preemptions"] > 0
    for asked, *answers in zip(jobs, cached, crowded["answers"], strict=True):
        (alone,) = serve(artifact, 10, [asked])["answers"]
        assert [{**answer, "cached_tokens": 0} for answer in answers] == [alone] * 2
    check(model, jobs[0], cached[0])


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (GLM5.config | {"indexer_types": [FULL] * 3}, "indexer_types"),
        (GLM5.config | {"indexer_types": [SHARED] * 4}, "indexer_types"),
        (V32.config | {"index_topk_pattern": "FX"}, "index_topk_pattern"),
        (V32.config | {"index_topk_freq": 2, "index_skip_topk_offset": 0}, "index_skip_topk_offset"),
        (V32.config | {"index_head_dim": 32}, "index_head_dim"),
        (V4.config | {"compress_ratios": [0, 4]}, "compress_ratios"),
        (V4.config | {"o_groups": 4}, "o_groups"),
        (V4.config | {"hc_mult": 9}, "hc_mult"),
        (V4.config | {"scoring_func": "sigmoid"}, "scoring_func"),
        (V4.config | {"layer_types": ["sliding_attention"]}, "layer_types"),
        (V4.config | {"mlp_layer_types": ["moe"]}, "mlp_layer_types"),
        (V4.config | {"rope_scaling": YARN | {"attention_factor": 2}}, "rope_scaling"),
        (QWEN3.config | {"layer_types": ["full_attention"]}, "layer_types"),
        (V4.config | {"model_type": "deepseek_v41"}, "deepseek_v41"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_impossible_configs(tmp_path, config, key):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert key in refuse(COMPILE, tmp_path / "config.json", *CPU.flags, "--stop-after", "frontend")


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (GLM5, "model.layers.3.self_attn.indexer.k_norm.bias"),
        (V4, "layers.1.attn.indexer.compressor.wgate.weight"),
        (V4, "layers.2.attn.compressor.ape"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_missing_tensor_is_refused_by_name(tmp_path, model, name):
    damaged = replace(model)
    del damaged.checkpoint.tensors[name]
    assert name in refuse(COMPILE, damaged.write(tmp_path / "model"), *CPU.flags, "-o", tmp_path / "artifact")


def test_an_expert_that_the_model_lacks_is_refused_by_the_tables_name(tmp_path):
    damaged, name = replace(V4), "layers.0.ffn.gate.tid2eid"
    damaged.checkpoint.add_integers(name, np.arange(320).reshape(160, 2) % 5)
    message = refuse(COMPILE, damaged.write(tmp_path / "model"), *CPU.flags, "-o", tmp_path / "artifact")
    assert name in message
    assert "the expert 4" in message
