"""Routed experts in the host's memory. The unit tests cover repacking, the choice of experts and a failing host."""

import json
import re
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness.c_api import Model, Session
from harness.checkpoint import BF16, Format
from harness.devices import CPU, EMULATED, EMULATED_DRIVER, Artifact
from harness.models import V2_LITE
from harness.numbers import BFLOAT16_ROUNDOFF, BYTE_ROUNDOFF
from harness.server import SHORT, serve
from harness.tools import COMPILE, RUN, V2_LITE_CONFIG, refuse, succeed
from test_draft_layer import V3_DRAFT, generate
from test_formats import gptq_settings, own_order

OFFLOAD = ("--offload", "experts")
ROUNDOFF = max(BFLOAT16_ROUNDOFF, BYTE_ROUNDOFF)


def format_of(layer: str) -> Format:
    return BF16 if layer.startswith("model.layers.2.mlp.experts.") else own_order(layer)


# Two layers share a pool, and each of their experts has an act-order. The draft's experts have a pool of their own.
MODEL = replace(V3_DRAFT, name="offloaded", format_of=format_of, element="f16").with_config(
    first_k_dense_replace=0, torch_dtype="float16", quantization_config=gptq_settings(64, desc_act=True)
)

pytestmark = pytest.mark.cuda_only


@pytest.fixture
def offloaded(compiled, device):
    return compiled(device, MODEL, *OFFLOAD)


@pytest.fixture
def emulated(compiled):
    return compiled(EMULATED, MODEL, *OFFLOAD)


def report_of(model, *flags, env=None):
    result = succeed(COMPILE, model, "--arch", "sm_80", "--report", "-", *flags, env=env)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("share", ["0", "0.5", "1"])
def test_the_logits_wherever_the_experts_run(offloaded, share):
    MODEL.check(offloaded.logits(MODEL.prompt[:26], "--prefill", 18, "--gpu-experts", share), ROUNDOFF)


def test_a_long_prompt_streams_the_experts_that_are_not_held(offloaded):
    tokens = [*MODEL.prompt, *MODEL.prompt[:62]]
    logits = offloaded.logits(tokens, "--prefill", 130, "--gpu-experts", "0.4")
    MODEL.check(logits[: len(MODEL.prompt)], ROUNDOFF)
    # An expert gives the same bits from any place of the pool.
    assert logits[:130].tobytes() == offloaded.logits(tokens[:130], "--gpu-experts", "1").tobytes()
    assert np.isfinite(logits).all()


def test_the_gpu_comes_to_hold_the_experts_that_are_used(offloaded):
    tokens = [5] * 40
    whole = offloaded.logits(tokens, "--prefill", 32, "--gpu-experts", "1")
    moving = offloaded.logits(tokens, "--prefill", 32, "--gpu-experts", "0.5")
    np.testing.assert_allclose(moving, whole, atol=0.1 * whole.std())

    _, stats = generate(offloaded, tokens[:32], 4, "--gpu-experts", "0.5", "--draft", "none")
    assert stats["gpu_experts"] == 0.5
    assert stats["expert_hits"] + stats["expert_misses"] == 35 * 2 * 2
    assert stats["expert_swaps"] > 0


def test_the_draft_layers_experts_are_offloaded_too(offloaded):
    plain, without = generate(offloaded, MODEL.prompt[:4], 5, "--gpu-experts", "0", "--draft", "none")
    drafted, stats = generate(offloaded, MODEL.prompt[:4], 5, "--gpu-experts", "0", "--draft", "mtp")
    assert drafted == plain
    assert stats["drafted"] > 0
    assert stats["expert_misses"] > without["expert_misses"]
    assert stats["expert_hits"] == 0


def test_the_server(offloaded):
    with serve(offloaded, "--gpu-experts", "0.5", "--draft", "none", "--context", 256) as server:
        assert server.answer("/v1/completions", SHORT)["usage"]["completion_tokens"] == 4
        server.await_idle()
        metrics = server.metrics()
        assert metrics["offloaded_experts_total:gpu"] + metrics["offloaded_experts_total:host"] == 6 * 2 * 2
        assert "50% of the experts on the GPU" in server.log.read_text()


def grow_beside_a_session(path):
    """Runs in a process of its own, which has the emulated driver."""
    with closing(Model(path)) as model, closing(Session(model, context=64)) as session:
        session.logits([1], 1)
        before = session.logits([1, 2], 1)
        with closing(Session(model, context=1000)):
            np.testing.assert_array_equal(session.logits([1, 2], 1), before)


@pytest.mark.emulated
def test_the_pools_are_made_anew_when_the_cache_moves(emulated):
    succeed(sys.executable, __file__, emulated.path, env=emulated.env)


@pytest.mark.emulated
@pytest.mark.usefixtures("nvrtc")
def test_the_gpu_gives_up_on_a_host_that_never_answers(tmp_path):
    model = V2_LITE.with_config(num_hidden_layers=1, first_k_dense_replace=0).write(tmp_path / "checkpoint")
    dump = succeed(COMPILE, model, *EMULATED.flags, *OFFLOAD, "--stop-after", "plan-memory", "--only-program", "token")
    start = next(line for line in dump.stdout.splitlines() if " starts @" in line)
    wait = next(line for line in dump.stdout.splitlines() if "plan.launch @wait" in line)
    # A second turn, of which the host is not told.
    edited = dump.stdout.replace(wait, f"{wait}\n{start.partition(' starts @')[0]}\n{wait}").replace("= 15000", "= 300")
    (tmp_path / "edited.mlir").write_text(edited)
    artifact = EMULATED.compile(tmp_path / "edited.mlir", tmp_path / "artifact", "--weights", model)
    command = (RUN, artifact.path, "--tokens", artifact.token_file([1]), "--logits", tmp_path / "logits.npy")
    assert "has stalled or died" in refuse(*command, env=artifact.env)


@pytest.mark.emulated
def test_what_cannot_run_is_refused_with_its_sizes(emulated, compiled, tmp_path):
    def refusal(artifact, *flags, status=1):
        command = (RUN, artifact.path, "--tokens", artifact.token_file([1]), "--generate", 1, *flags)
        return refuse(*command, env=artifact.env, status=status)

    plan = json.loads((emulated.path / "plan-0.json").read_text())
    assert re.search(r"cannot pin \S+ .iB of the host's memory", refusal(emulated.with_env(EMULATED_PINNABLE=4096)))
    cap = f"{plan['weight_bytes'] // 1024 + 512}KiB"
    assert "--gpu-experts asks for" in refusal(emulated, "--gpu-memory", cap, "--gpu-experts", "1")
    assert re.search(r"it needs \S+ .iB of memory, and 64.00 KiB are free", refusal(emulated, "--gpu-memory", "64KiB"))
    for share in ("-0.1", "1.5", "nan", "half"):
        assert "--gpu-experts" in refusal(emulated, "--gpu-experts", share, status=2)
    assert "compiled without --offload experts" in refusal(compiled(CPU, V2_LITE), "--gpu-experts", "0")

    damaged = Artifact(shutil.copytree(emulated.path, tmp_path / "artifact"), emulated.env)
    with (damaged.path / "weights-host.bin").open("r+b") as weights:
        weights.write(b"damage")
    assert "weights-host.bin does not match its checksum" in refusal(damaged)


def test_what_cannot_be_offloaded_is_refused(tmp_path):
    dense = tmp_path / "dense.json"
    dense.write_text(json.dumps(V2_LITE.config | {"first_k_dense_replace": 2}))
    assert f"routed experts, and {dense} has none" in refuse(COMPILE, dense, *OFFLOAD, "--report", "-")
    assert "does not go with --tp 2" in refuse(COMPILE, V2_LITE_CONFIG, *OFFLOAD, "--tp", 2, "--report", "-")
    assert "for --target cuda" in refuse(COMPILE, V2_LITE_CONFIG, *OFFLOAD, *CPU.flags, "--report", "-", status=2)


def test_it_is_chosen_where_only_it_fits_the_gpu(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(V2_LITE_CONFIG.read_text()) | {"num_hidden_layers": 9}))

    def on_gpu_of(mebibytes, *flags):
        return report_of(config, *flags, env={**EMULATED_DRIVER, "EMULATED_MEMORY": mebibytes << 20})

    chosen, summary = on_gpu_of(3072)
    assert "--offload experts was chosen, since the whole model needs" in summary
    # Half a byte for a weight, and three for each group of 64.
    assert chosen["host_weight_bytes"] == 8 * 64 * 3 * 2048 * 1408 * (32 + 3) // 64
    whole, _ = on_gpu_of(3072, "--offload", "none")
    assert whole["host_weight_bytes"] == 0
    assert whole["weight_bytes"] - chosen["weight_bytes"] == 8 * 64 * 3 * 2048 * 1408 * (64 + 5) // 128
    assert whole["active_parameters"] == chosen["active_parameters"]
    assert [on_gpu_of(mebibytes)[0]["host_weight_bytes"] for mebibytes in (512, 8192)] == [0, 0]


if __name__ == "__main__":
    grow_beside_a_session(Path(sys.argv[1]))
