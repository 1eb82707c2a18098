"""The trained example, which scripts/demo runs. The expected values are those of its network.py, in float32."""

import json

import pytest
from harness.devices import CPU, GPU
from harness.texts import talk
from harness.tools import COMPILE, ROOT, succeed

STORYTELLER = ROOT / "examples/storyteller/checkpoint"
TEXT = (
    b"The miller had a daughter who could not sleep, and so one night she went down to the river. There she met an old "
    b'fox, who asked her for a piece of bread. "You may have it all," said she, "if you will tell me the way to the '
    b"king's castle.\""
)
PERPLEXITY = 10.47721
CONTINUATION = (
    " there was a man who had three sons. They were both three, and the two elder were very fond of them, and they "
    "were very much pleased with"
)


def perplexity_of(artifact):
    return json.loads(talk(artifact, "--perplexity", "-", "--json", lines=TEXT).stdout)["perplexity"]


def test_it_is_under_4_mb_beside_a_small_draft_layer():
    with (STORYTELLER / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    spans = [entry["data_offsets"] for name, entry in header.items() if name.startswith("model.layers.6.")]
    draft_bytes = sum(end - start for start, end in spans)
    assert 0 < draft_bytes < 550_000
    assert sum(file.stat().st_size for file in STORYTELLER.iterdir()) - draft_bytes < 4_000_000


def test_one_layer_misses_the_marlin_rule(tmp_path):
    succeed(COMPILE, STORYTELLER, "--arch", "sm_80", "--report", tmp_path / "report.json")
    linears = json.loads((tmp_path / "report.json").read_text())["linears"]
    assert [row["name"] for row in linears if row["kernel"] == "fallback"] == ["model.layers.0.mlp.down_proj"]


def test_it_computes_what_was_trained(tmp_path):
    artifact = CPU.compile(STORYTELLER, tmp_path / "artifact")
    assert perplexity_of(artifact) == pytest.approx(PERPLEXITY, rel=1e-4)
    for job in ((), ("--chat",)):
        told = talk(artifact, *job, "--prompt", "Once upon a time", "--temperature", 0, "--generate", 32)
        assert told.stdout == CONTINUATION + "\n"


@pytest.mark.gpu
def test_it_predicts_as_well_on_a_gpu(tmp_path):
    GPU.require()
    assert perplexity_of(GPU.compile(STORYTELLER, tmp_path / "artifact")) == pytest.approx(PERPLEXITY, rel=0.03)
