"""A whole model with as many heads as V3, which takes the CPU's latent attention and its largest stack frames."""

import shlex

from harness.devices import CPU_FAST, read_logits
from harness.models import V2_LITE
from harness.tools import COMPILE, RUN, V2_LITE_CONFIG, succeed

MANY_HEADS = V2_LITE.with_config(
    num_attention_heads=128, num_key_value_heads=128, kv_lora_rank=512, num_hidden_layers=1
)


def test_a_small_stack_is_enough(tmp_path):
    artifact = CPU_FAST.compile(MANY_HEADS.write(tmp_path / "checkpoint"), tmp_path / "artifact")
    output = tmp_path / "logits.npy"
    flags = ("--tokens", artifact.token_file(MANY_HEADS.prompt), "--prefill", 66, "--logits", output)
    succeed("sh", "-c", f"ulimit -s 256 && exec {shlex.join(map(str, (RUN, artifact.path, *flags)))}")
    MANY_HEADS.check(read_logits(output), CPU_FAST.roundoff)


def test_forcing_the_fallback_leaves_no_tiled_linear():
    command = (COMPILE, V2_LITE_CONFIG, "--target", "cpu", "--stop-after", "assign-precision")
    assert 'model.tiled_linear ["model.layers.0.self_attn.kv_b_proj"]' in succeed(*command).stdout
    assert "model.tiled_linear" not in succeed(*command, "--force-fallback", "*").stdout
