"""Routing, and the products of the experts that it chooses."""

import numpy as np
import pytest
from harness.checkpoint import BF16, F16, awq, fp8
from harness.routing import Router
from harness.suite import ALL_BUT_THE_LAST, CHUNK_PROGRAMS, Suite, steps_of

COUNTS = (1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129)


def random_logits(graph, experts, mean=0.0):
    return graph.input(graph.random.normal(mean, 1, (*graph.rows, experts)))


def spread_route(graph, chosen, experts):
    return graph.route(random_logits(graph, experts), Router("greedy", chosen, scale=2.5))


def crowded_route(graph, chosen, experts):
    """Every token takes the last expert, whose rows thus end at each tile edge, and none takes the first."""
    return graph.route(random_logits(graph, experts, np.r_[-20, np.zeros(experts - 2), 6]), Router("greedy", chosen))


def mlp(graph, x, width, form, route=None, limit=np.inf):
    hidden = graph.swiglu(graph.linear(x, width, form, route), graph.linear(x, width, form, route), limit)
    return graph.linear(hidden, x.width, form, route)


def mixture(make_route, chosen, experts, hidden, width, form, shared=0, limit=np.inf):
    """A layer as the frontend writes it, so that it is fused in the same way."""

    def case(graph):
        residual = graph.noise(hidden, narrow=False)
        x, route = graph.norm(residual), make_route(graph, chosen, experts)
        total = graph.combine(mlp(graph, x, width, form, route, limit), route)
        return graph.add(residual, graph.add(total, mlp(graph, x, shared * width, form)) if shared else total)

    return case


def unfused(graph):
    route = crowded_route(graph, 2, 5)
    return graph.combine(graph.linear(graph.noise(65), 17, awq(32), route), route)


def permuted(graph):
    route = spread_route(graph, 2, 5)
    return graph.permute(graph.permute(graph.noise(36), route), route)


PRODUCTS = Suite(
    {
        "marlin_with_a_shared_expert": mixture(crowded_route, 1, 3, 128, 128, awq(64), shared=1),
        "marlin_with_few_rows_for_each": mixture(spread_route, 1, 4, 1024, 128, awq(64)),
        "fallback_with_shared_experts": mixture(spread_route, 2, 4, 50, 40, awq(20), shared=2),
        "f16_with_a_limit": mixture(crowded_route, 3, 6, 33, 17, F16, limit=0.8),
        "fallback_without_a_gate": unfused,
        "fp8_with_a_shared_expert": mixture(spread_route, 2, 3, 128, 128, fp8(128), shared=1),
        "permuted_for_each_expert": permuted,
    },
    steps_of(*COUNTS),
    length=sum(COUNTS),
    noise_width=1024,
    other_sms_schedule=steps_of(1, 1, 3, 9),
)


def routed(router, experts, logits=random_logits, bias=None):
    """Each expert gives a number of its own, so their sum shows which were chosen, and with what weights."""

    def case(graph):
        offsets = graph.random.uniform(*bias, experts) if bias else None
        route = graph.route(logits(graph, experts), router, offsets)
        return graph.combine(graph.linear(graph.noise(1, heads=router.chosen), 8, BF16, route), route)

    return case


def tied_logits(graph, experts):
    return graph.input(graph.random.integers(0, 3, (*graph.rows, experts)).astype(float))


def huge_logits(graph, experts):
    return random_logits(graph, experts, mean=200)


def tiny_scores(graph, experts):
    return random_logits(graph, experts, mean=np.log(1e-8))


def bias_of_twelve(graph):
    """A weight worked out as (score + bias) - bias would be 0."""
    route = graph.route(tiny_scores(graph, 8), Router("noaux_tc", 2), np.array([0, 1, 12, 2, 3, 12.5, 4, 5]))
    return graph.combine(graph.linear(graph.noise(1, heads=2), 8, BF16, route), route)


def hashed(graph):
    """A token may have an expert twice. The logits reach from where a logarithm near 1 fails to where exp overflows."""
    logits, table = (
        random_logits(graph, 5, np.array([-15, -4, 0, 4, 100])),
        graph.random.integers(0, 5, (graph.rows[1], 3)),
    )
    route = graph.route(logits, Router("sqrt_softplus", 3), table=table.astype(float))
    return graph.combine(graph.linear(graph.noise(1, heads=3), 8, BF16, route), route)


V3_ROUTER = Router("noaux_tc", 8, groups=8, kept_groups=4, scale=2.5, normalise=True)
SMALL_V3_ROUTER = Router("noaux_tc", 3, groups=4, kept_groups=2, normalise=True)

ROUTING = Suite(
    {
        "greedy_6_of_64": routed(Router("greedy", 6), 64),
        "greedy_all_of_3": routed(Router("greedy", 3), 3),
        "greedy_ties_go_to_the_lower_expert": routed(Router("greedy", 3), 33, tied_logits),
        "greedy_logits_whose_exponential_overflows": routed(Router("greedy", 3), 3, huge_logits),
        "group_limited_6_of_160": routed(Router("group_limited_greedy", 6, 8, 3, scale=16), 160),
        "group_limited_ties_go_to_the_lower_group": routed(Router("group_limited_greedy", 3, 5, 2), 15, tied_logits),
        "noaux_8_of_256": routed(V3_ROUTER, 256, bias=(-0.1, 0.1)),
        "noaux_every_rank_below_zero": routed(SMALL_V3_ROUTER, 12, bias=(-2.2, -2)),
        "noaux_biases_that_bf16_would_merge": routed(SMALL_V3_ROUTER, 12, bias=(6.8, 7.1)),
        "noaux_bias_only_selects": bias_of_twelve,
        "sqrt_softplus_6_of_40": routed(Router("sqrt_softplus", 6, scale=1.5, normalise=True), 40, bias=(-0.3, 0.3)),
        "hashed": hashed,
    },
    steps_of(*[1] * 20, 2, 4, 4, 5, 16, 130),
    length=181,
    left_out=CHUNK_PROGRAMS,
)


# A block sorts 1,024 pairs, so these steps fill four exactly, and end in a ninth.
MANY_PAIRS = Suite(
    {"8_of_11": routed(Router("greedy", 8), 11)}, steps_of(512, 1030), length=1542, left_out=ALL_BUT_THE_LAST
)


def test_many_pairs(run_suite):
    run_suite(MANY_PAIRS).check("8_of_11")


@pytest.mark.parametrize("case", PRODUCTS.cases)
def test_products(run_suite, case):
    run_suite(PRODUCTS).check(case)


@pytest.mark.parametrize("case", ROUTING.cases)
def test_routing(run_suite, case):
    run_suite(ROUTING).check(case)
