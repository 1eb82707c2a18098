"""Values that overflow are an error, and never a token."""

import re

import numpy as np
import pytest
from harness.devices import CPU_FAST
from harness.models import V2_LITE, V3_MIXED
from harness.suite import CHUNK_PROGRAMS, Suite, steps_of
from harness.tools import COMPILE, RUN, refuse, succeed

NO_TOKEN = -1
WIDTH = 2052
# A row has a fault in this column, or none.
FAULTS = [None, 0, None, WIDTH - 1, 1000, None]


def faults(graph, size):
    rows = np.zeros((len(FAULTS), WIDTH))
    for row, column in zip(rows, FAULTS, strict=True):
        if column is not None:
            row[column] = size
    return graph.input(rows)


def infinities(graph, sign):
    return graph.scale(faults(graph, sign * 1e10), 1e30)


def suite_of(case):
    return Suite({"logits": case}, steps_of(1, 1, 4), length=len(FAULTS), runs_long=False, left_out=CHUNK_PROGRAMS)


SUITES = {
    "infinity": suite_of(lambda graph: infinities(graph, 1)),
    "negative_infinity": suite_of(lambda graph: infinities(graph, -1)),
    "nan": suite_of(lambda graph: graph.add(infinities(graph, 1), infinities(graph, -1))),
    "squares_of_a_norm": suite_of(lambda graph: graph.norm(graph.scale(faults(graph, 1e10), 1e10))),
}


@pytest.mark.parametrize("fault", SUITES)
def test_only_the_rows_with_a_fault_get_no_token(run_suite, fault):
    for run in run_suite(SUITES[fault]).runs:
        assert (run.choices == NO_TOKEN).tolist() == [FAULTS[token] is not None for token in run.tokens], run.label


def refusal(artifact, tokens, *job):
    return refuse(RUN, artifact.path, "--tokens", artifact.token_file(tokens), *job, env=artifact.env)


# The second leaves every value finite, until a norm squares it.
HUGE_ROUTED = [V2_LITE.with_config(routed_scaling_factor=factor) for factor in (3e38, 1e22)]


@pytest.mark.parametrize("tokens", [[5], [5, 6, 7]], ids=["one_token", "prompt"])
def test_a_model_that_overflows_is_an_error(compiled, device, tmp_path, tokens):
    artifact = compiled(device, HUGE_ROUTED[1])
    for job in (("--generate", 4), ("--generate", 4, "--temperature", 1), ("--logits", tmp_path / "logits.npy")):
        assert "logits are not finite" in refusal(artifact, tokens, *job)
    assert not (tmp_path / "logits.npy").exists()


@pytest.mark.parametrize("model", HUGE_ROUTED, ids=["values", "squares"])
def test_rounding_to_bytes_does_not_hide_an_overflow(compiled, model):
    assert "logits are not finite" in refusal(compiled(CPU_FAST, model), [5, 6, 7], "--generate", 1)


def test_a_router_that_overflows_is_not_passed_over(tmp_path):
    """No weight may be large enough for that, so the dump scales the router's logits. Only one expert's overflow."""
    model = V3_MIXED.with_config()
    gate = "model.layers.1.mlp.gate.weight"
    weights = model.checkpoint.weights[gate].copy()
    weights[3] = 1e12
    model.checkpoint.add(gate, weights, "bf16")
    checkpoint = model.write(tmp_path / "checkpoint")
    dump, routers = re.subn(
        r"(%\w+ = model.route sigmoid) (%\w+)",
        r"%huge = model.scale \2 by 1.0e30 : tensor<?x8xf32> -> tensor<?x8xf32>\n\1 %huge",
        succeed(COMPILE, checkpoint, *CPU_FAST.flags, "--stop-after", "frontend").stdout,
    )
    assert routers == 1
    (tmp_path / "dump.mlir").write_text(dump)
    artifact = CPU_FAST.compile(tmp_path / "dump.mlir", tmp_path / "artifact", "--weights", checkpoint)
    assert "logits are not finite" in refusal(artifact, range(20), "--logits", tmp_path / "logits.npy")
