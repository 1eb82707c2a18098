"""Configs with seeded changes go through the frontends and every pass, which the fuzzer's build leaves out."""

import copy
import json
import random
import re

import pytest
from harness.models import V2_LITE, V2_RAGGED, V3_MIXED, V32, packed_settings
from harness.parallel import map_in_parallel
from harness.tools import COMPILE, attempt
from harness.v4 import V4

CASES = 100
GROUPED = {
    "vocab_size": 160,
    "hidden_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "intermediate_size": 192,
    "max_position_embeddings": 512,
}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
CONFIGS = {
    "v2": V2_LITE.config,
    "v2_ragged": V2_RAGGED.config,
    "v3_fp8": V3_MIXED.config | {"quantization_config": FP8},
    "v32": V32.config | {"index_topk_freq": 2, "quantization_config": packed_settings()},
    "v4": V4.config | {"quantization_config": FP8, "expert_dtype": "fp4"},
    "minicpm3": V2_LITE.config | {"model_type": "minicpm3", "q_lora_rank": 64, "scale_depth": 1.4, "scale_emb": 12},
    "llama_gptq": GROUPED | {"model_type": "llama", "quantization_config": GPTQ},
    "qwen2": GROUPED | {"model_type": "qwen2", "tie_word_embeddings": True},
}
NUMBERS = [0, 1, 2, 3, 7, 17, 64, 100, 255, 1024, 65537, 1 << 22, 1 << 31, 1 << 63, -1, 0.5, 1e-37, 3e38]
OTHERS = [None, True, False, "", "a", [], [1], {}, {"a": 1}]


def places_in(value):
    for key, member in value.items():
        yield value, key
        if isinstance(member, dict):
            yield from places_in(member)


def mutated(config, draw):
    config = copy.deepcopy(config)
    for holder, key in draw.sample(list(places_in(config)), draw.choice([1, 1, 2, 3])):
        if draw.random() < 0.1:
            del holder[key]
        else:
            holder[key] = draw.choice(NUMBERS if draw.random() < 0.8 else OTHERS)
    return config


def fault_in(result):
    """Bad input is refused in the user's terms, and not by a signal, an op's verifier or a library's exception."""
    message = result.stderr.partition("error: ")[2]
    if result.returncode == 0 or (
        result.returncode == 1 and message and not re.search(r"' op |std::|json\.ex", message)
    ):
        return None
    return f"{' '.join(result.args)} ended with {result.returncode}: {message[:400]}"


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_compiles_or_is_refused(tmp_path, name):
    def compile_case(case):
        draw = random.Random(f"{name} {case}")
        path = tmp_path / f"{case}.json"
        path.write_text(json.dumps(mutated(CONFIGS[name], draw) if case else CONFIGS[name]))
        target = draw.choice([["cpu"], ["cuda", "--arch", "sm_80"], ["cuda", "--arch", "sm_90"]])
        return attempt(COMPILE, path, "--target", *target, "--stop-after", "plan-memory")

    results = map_in_parallel(compile_case, range(CASES))
    assert results[0].returncode == 0, results[0].stderr
    assert [fault for result in results if (fault := fault_in(result))] == []
    assert {result.returncode for result in results[1:]} == {0, 1}
