"""The kernels that work row by row: norms, RoPE, sums and the greedy choice."""

import numpy as np
import pytest
from harness.suite import CHUNK_PROGRAMS, Suite, steps_of

COUNTS = (1, 1, 1, 7, 9, 33)


def scaled_norm(size, epsilon):
    return lambda graph: graph.norm(graph.input(graph.random.normal(0, size, (*graph.rows, 32))), epsilon)


ROWS = Suite(
    {
        "norm_narrow": lambda graph: graph.norm(graph.noise(128, narrow=False)),
        "norm_wide": lambda graph: graph.norm(graph.noise(2052, narrow=False)),
        "norm_values_past_float16": scaled_norm(1e7, 1e-6),
        "norm_epsilon_matters": scaled_norm(1e-3, 1e-5),
        "norm_of_zeros": scaled_norm(0, 1e-6),
        "rope_adjacent": lambda graph: graph.rope(graph.noise(64), adjacent=True),
        "rope_halves": lambda graph: graph.rope(graph.noise(64, heads=3), adjacent=False, amplitude=1.25),
        "rope_after_the_norm_of_each_head": lambda graph: graph.rope(graph.norm(graph.noise(128, heads=3)), False),
        "rope_after_a_narrow_norm": lambda graph: graph.rope(graph.norm(graph.noise(8, heads=5)), adjacent=True),
        "rope_angles_of_late_positions": lambda graph: graph.rope(graph.noise(16), adjacent=True, fastest=3000),
        "norm_odd_for_each_head": lambda graph: graph.norm(graph.noise(33, heads=3, first=1)),
        "rope_misaligned": lambda graph: graph.rope(graph.noise(6, heads=5, first=1), adjacent=True, amplitude=0.5),
        "swiglu": lambda graph: graph.swiglu(graph.noise(35), graph.noise(35, first=40)),
        "swiglu_saturated": lambda graph: graph.swiglu(graph.input(np.array([-1e3, -30, 30, 1e3])), graph.noise(4)),
        "scale": lambda graph: graph.scale(graph.noise(37, heads=2, narrow=False), 1.37),
        "permute": lambda graph: graph.permute(graph.noise(260)),
        "permute_odd": lambda graph: graph.permute(graph.noise(33, first=1)),
        "add": lambda graph: graph.add(graph.noise(37, narrow=False), graph.noise(37, first=41, narrow=False)),
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
    noise_width=2056,
    runs_long=False,
    left_out=CHUNK_PROGRAMS,
)


def logits_with_ties(width):
    """Negative rows, whose largest entry stands in up to four places, and at both ends."""

    def case(graph):
        rows = graph.random.uniform(-9, -2, (graph.rows[1], width))
        for index, row in enumerate(rows):
            row[graph.random.integers(0, width, 1 + index % 4)] = -1
        rows[0], rows[1, -1], rows[2, [0, -1]] = -1, -0.5, -0.5
        return graph.input(rows)

    return Suite({"logits": case}, steps_of(*[1] * 8, 12), length=20, runs_long=False, left_out=CHUNK_PROGRAMS)


@pytest.mark.parametrize("case", ROWS.cases)
def test_rows(run_suite, case):
    run_suite(ROWS).check(case)


@pytest.mark.parametrize("width", [31, 2052])
def test_greedy_choice_is_the_first_of_equals(run_suite, width):
    outcome = run_suite(logits_with_ties(width))
    outcome.check("logits")
    for run in outcome.runs:
        assert run.choices.tolist() == run.logits.argmax(axis=1).tolist(), run.label
