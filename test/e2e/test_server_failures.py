"""What mlac-serve does when its model goes wrong."""

from contextlib import closing

import numpy as np
from harness.checkpoint import F32
from harness.devices import CPU
from harness.models import V2_LITE, Model
from harness.server import COMPLETIONS, PAGE_TOKENS, SHORT, serve

DAMAGED = 9


def test_logits_that_are_not_finite_fail_their_request_alone(tmp_path):
    model = Model("damaged", {**V2_LITE.config, "quantization_config": None}, lambda _: F32)
    # Only one token has a first channel. Two large factors then make it overflow in the latent's norm.
    first_channel = {
        "model.embed_tokens.weight": np.arange(model.config["vocab_size"]) == DAMAGED,
        "model.layers.0.input_layernorm.weight": 1e12,
        "model.layers.0.self_attn.kv_a_proj_with_mqa.weight": 1e12,
    }
    for name, channel in first_channel.items():
        values = model.checkpoint.weights[name].copy()
        values[..., 0] = channel
        model.checkpoint.add(name, values, "f32")
    artifact = CPU.compile(model.write(tmp_path / "checkpoint"), tmp_path / "artifact")
    sound = {**SHORT, "max_tokens": 100, "logprobs": 1, "logit_bias": {DAMAGED: -100}}
    damaged = {**SHORT, "prompt": [5, DAMAGED, *[6] * 2 * PAGE_TOKENS]}

    with serve(artifact, "--cache-tokens", 5 * PAGE_TOKENS) as server:
        wanted = server.complete(**sound)
        for fields in ({}, {"temperature": 1, "n": 2}, {"presence_penalty": 1}, {"echo": True, "logprobs": 0}):
            with closing(server.start(sound)) as bystander:
                assert "not finite" in server.ask(COMPLETIONS, damaged | fields).error(500)["message"]
                assert bystander.response().json["choices"] == [wanted]
        token, failure = server.stream(**SHORT, logit_bias={DAMAGED: 100})
        assert token["choices"][0]["token_ids"] == [DAMAGED]
        assert "weights may be damaged" in failure["error"]["message"]
        # By now each page has held values that are not finite.
        assert server.complete(**sound) == wanted
        assert server.ask("/health").status == 200


def test_after_its_weights_change_every_request_is_told(tmp_path):
    artifact = CPU.compile(V2_LITE.write(tmp_path / "checkpoint"), tmp_path / "artifact")
    weights = max((path for path in artifact.path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    with serve(artifact, status=1) as server:
        server.complete(**SHORT)
        weights.write_bytes(bytes(weights.stat().st_size))
        assert weights.name in server.ask(COMPLETIONS, SHORT).error(500)["message"]
        for path, body in ((COMPLETIONS, SHORT), ("/health", None)):
            assert weights.name in server.ask(path, body).error(503)["message"]
