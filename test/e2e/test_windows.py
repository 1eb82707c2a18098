"""Sliding windows: in the attention kernels, in the configs that ask for them, and in whole models."""

import json
import re

import numpy as np
import pytest
from harness.checkpoint import BF16
from harness.devices import CPU
from harness.ranks import Sharded
from harness.suite import CHUNK_PROGRAMS, Suite, cut_to_fit
from harness.tools import COMPILE, succeed
from test_families import LLAMA, QWEN2, without

FULL, SLIDING = "full_attention", "sliding_attention"


def grouped(window):
    def case(graph):
        rows, query = graph.noise(32, 2), graph.noise(24, 4, first=64)
        return graph.attention(query, rows, 24, 8, 1 / np.sqrt(24), window)

    return case


def absorbed(graph):
    """Without its window, prompts would expand this cache, and the CPU would give each head a lane."""
    rows, own, shared = graph.noise(128), graph.noise(8, 8, first=128), graph.noise(32, 8)
    query = graph.concat(graph.linear(own, 96, BF16), shared)
    return graph.linear(graph.attention(query, rows, 0, 96, 1 / np.sqrt(128), window=64), 8, BF16)


def shared_cache(graph):
    history = graph.cache(graph.noise(32, 1), window=100)
    first, second = (graph.attend(graph.noise(16, 2, first), history, 16, 16, 0.25) for first in (32, 64))
    return graph.concat(first, second)


def window_steps(max_tokens):
    """Decodes, short chunks and prompt chunks, while each window's start crosses the edges of tiles and pages."""
    if max_tokens == 1:
        return [{0: 1}] * 166
    decodes = [{0: 1, 1: 1}] * 3
    return cut_to_fit([{0: 162, 1: 62}, *decodes, {0: 5, 1: 61}, *decodes, {0: 1, 1: 101}], max_tokens)


WINDOWS = Suite(
    {
        "no_window": grouped(0),
        "only_its_own_key": grouped(1),
        "less_than_a_page": grouped(21),
        "one_page": grouped(64),
        "more_than_a_page": grouped(100),
        "absorbed": absorbed,
        "shared_cache": shared_cache,
    },
    window_steps,
    length=230,
    texts=2,
    noise_width=256,
    shuffle_pages=True,
    runs_long=False,
    left_out=CHUNK_PROGRAMS,
)


@pytest.mark.parametrize("case", WINDOWS.cases)
def test_kernels(run_suite, case):
    run_suite(WINDOWS).check(case)


SLIDING_QWEN2 = QWEN2.with_config(use_sliding_window=True, sliding_window=20, max_window_layers=1)
SLIDING_LLAMA = LLAMA.with_config(layer_types=[SLIDING, FULL], sliding_window=5)
ALL_SLIDING = LLAMA.with_config(layer_types=[SLIDING, SLIDING], sliding_window=33)


@pytest.mark.parametrize(
    ("config", "windows"),
    [
        (SLIDING_QWEN2.config, [0, 20]),
        ({**SLIDING_QWEN2.config, "max_window_layers": 0}, [20, 20]),
        ({**SLIDING_QWEN2.config, "max_window_layers": 2}, [0, 0]),
        ({**SLIDING_QWEN2.config, "layer_types": [SLIDING, FULL]}, [20, 0]),
        ({**SLIDING_QWEN2.config, "use_sliding_window": False}, [0, 0]),
        ({**SLIDING_QWEN2.config, "sliding_window": None}, [0, 0]),
        ({**without(SLIDING_QWEN2.config, "sliding_window"), "max_position_embeddings": 8192}, [0, 4096]),
        (SLIDING_LLAMA.config, [5, 0]),
        ({**SLIDING_LLAMA.config, "layer_types": [FULL, SLIDING, SLIDING]}, [0, 5]),
        ({**SLIDING_LLAMA.config, "sliding_window": 4095}, [4095, 0]),
        ({**SLIDING_LLAMA.config, "sliding_window": 4096}, [0, 0]),
        (without(SLIDING_LLAMA.config, "layer_types"), [0, 0]),
    ],
)
def test_a_config_gives_each_layer_its_window_and_keeps_its_context(tmp_path, config, windows):
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = succeed(COMPILE, tmp_path / "config.json", *CPU.flags, "--stop-after", "frontend")
    assert [int(size or 0) for size in re.findall(r"model\.cache @\S+(?: window (\d+))?", result.stdout)] == windows
    assert f"model.max_context = {config['max_position_embeddings']} " in result.stdout


@pytest.mark.parametrize("model", [SLIDING_QWEN2, SLIDING_LLAMA], ids=lambda model: model.name)
def test_logits_past_the_window(compiled, device, model):
    model.check(compiled(device, model).logits(model.prompt, "--prefill", 62), device.roundoff)


def test_a_model_that_keeps_only_windows(compiled):
    ALL_SLIDING.check(compiled(CPU, ALL_SLIDING).logits(ALL_SLIDING.prompt, "--prefill", 62), CPU.roundoff)


@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_windows(compiled, ranks):
    artifact = Sharded.of(compiled(CPU, SLIDING_QWEN2, "--tp", str(ranks)), ranks)
    SLIDING_QWEN2.check(artifact.logits(SLIDING_QWEN2.prompt, "--prefill", 62), CPU.roundoff)
