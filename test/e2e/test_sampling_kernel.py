"""The GPU's draws, against the distribution that their settings define."""

import numpy as np
import pytest
from harness.devices import EMULATED, GPU
from harness.graph import Graph
from harness.numbers import DEVIATIONS
from harness.routing import softmax

# The first threads take two runs of the row, and the others one.
WIDTH = 4200
# Places in one thread, in one warp and far apart. The other tokens form a tail with about a tenth of the weight.
LIKELY = {4097: 3.0, 1: 2.5, 2: 2.0, 77: 2.0, 3000: 1.0, 4199: 0.0}
PEAKED, WITH_HOLES, NOT_FINITE = range(3)
NO_TOKEN = -1
DRAWS = {EMULATED: 200, GPU: 20_000}


@pytest.fixture(
    scope="module",
    params=[pytest.param(EMULATED, marks=pytest.mark.emulated), pytest.param(GPU, marks=pytest.mark.gpu)],
    ids=lambda each: each.name,
)
def draw(request, tmp_path_factory):
    """`draw(row, **settings)` gives the row's logits, and tokens drawn from it with many keys."""
    device, folder = request.param, tmp_path_factory.mktemp("sampling")
    device.require()
    graph = Graph(device.roundoff, 1, 3, 8)
    rows = graph.random.uniform(-8, -6, (3, WIDTH))
    rows[:, list(LIKELY)] = list(LIKELY.values())
    # No weight may be as large as the holes, -3e38, or infinite. So both come from a product.
    factors = np.zeros((3, WIDTH))
    factors[WITH_HOLES, 100:2000] = -3e8
    factors[NOT_FINITE, 500] = 1e10
    extremes = graph.scale(graph.input(factors), 1e30)
    module = graph.finish([graph.add(graph.input(rows), extremes)])
    (folder / "graph.mlir").write_text(module.replace("max_context = 3", "max_context = 512"))
    artifact = device.compile(
        folder / "graph.mlir", folder / "artifact", "--weights", graph.checkpoint.write(folder), runs_long=True
    )

    def run(row, count=DRAWS[device], **settings):
        chunks = [{"sequence": key % 100, "tokens": [row], "draw": {**settings, "key": key}} for key in range(count)]
        logits, tokens = artifact.run_chunks([chunks[first : first + 100] for first in range(0, count, 100)])
        return logits[0], tokens

    return run


def distribution(logits, temperature, top_k=WIDTH, top_p=1.0, min_p=0.0):
    weights = softmax(np.where(logits >= np.sort(logits)[-top_k], logits / temperature, -np.inf))
    likelier = np.array([weights[logits > logit].sum() for logit in logits])
    weights = weights * ((likelier < top_p) | (likelier == 0)) * (weights >= min_p * weights.max())
    return weights / weights.sum()


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        (PEAKED, {"temperature": 1.3}),
        (PEAKED, {"temperature": 0.7, "top_p": 0.7}),
        (PEAKED, {"temperature": 5, "top_k": 3}),
        (WITH_HOLES, {"temperature": 2, "top_k": 40, "top_p": 0.8, "min_p": 0.3}),
    ],
    ids=["temperature", "top_p", "top_k_with_a_tie", "all_filters"],
)
def test_draws_follow_the_distribution(draw, row, settings):
    logits, tokens = draw(row, **settings)
    shares = distribution(logits, **settings)
    assert (shares[tokens] > 0).all()
    tail = [token for token in range(WIDTH) if token not in LIKELY]
    for members in (*([token] for token in LIKELY), tail[: WIDTH // 2], tail[WIDTH // 2 :]):
        share = shares[members].sum()
        assert abs(np.isin(tokens, members).mean() - share) <= DEVIATIONS * np.sqrt(share * (1 - share) / len(tokens))


@pytest.mark.parametrize("settings", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-5}], ids=str)
def test_the_narrowest_settings_are_greedy(draw, settings):
    assert set(draw(WITH_HOLES, 4, **{"temperature": 3, **settings})[1]) == {4097}


def test_a_row_that_is_not_finite_gives_no_token(draw):
    assert set(draw(NOT_FINITE, 4, temperature=1, top_p=0.5)[1]) == {NO_TOKEN}


def test_a_key_gives_its_token_in_any_step(draw):
    assert draw(PEAKED, 20, temperature=3)[1].tolist()[:5] == draw(PEAKED, 5, temperature=3)[1].tolist()
