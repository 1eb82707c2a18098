"""The reference's choice of experts."""

from dataclasses import dataclass, replace

import numpy as np

from harness.numbers import Floats, Integers


def sigmoid(x: Floats) -> Floats:
    result: Floats = np.exp(-np.logaddexp(0, -x))
    return result


def softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    result: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return result


@dataclass(frozen=True)
class Routing:
    experts: Integers  # [..., chosen]
    weights: Floats  # [..., chosen]
    margin: Floats  # [...]: logits must move against each other by at least this much to change the choice


def best_of(ranks: Floats, count: int) -> tuple[Integers, Floats]:
    """The indices of the highest, the lower of equals first, and their lead over the rest."""
    padded = np.concatenate([ranks, np.full_like(ranks[..., :1], -np.inf)], axis=-1)
    order = np.argsort(-padded, axis=-1, kind="stable")
    ranked = np.take_along_axis(padded, order, axis=-1)
    return order[..., :count], ranked[..., count - 1] - ranked[..., count]


@dataclass(frozen=True)
class Router:
    method: str
    chosen: int
    groups: int = 1
    kept_groups: int = 1
    scale: float = 1
    normalise: bool = False

    @property
    def is_biased(self) -> bool:
        return self.method == "noaux_tc"

    @property
    def group_top(self) -> int:
        """How many of a group's best experts make its rank."""
        return 2 if self.is_biased else 1

    @property
    def scoring(self) -> str:
        return self.method if self.method == "sqrt_softplus" else "sigmoid" if self.is_biased else "softmax"

    def scores(self, logits: Floats) -> Floats:
        if self.scoring == "sqrt_softplus":
            return np.sqrt(np.logaddexp(0, logits))
        return sigmoid(logits) if self.is_biased else softmax(logits)

    def follow(self, logits: Floats, experts: Floats | Integers) -> Routing:
        """With the choice given."""
        chosen = experts.astype(np.int64)
        weights = np.take_along_axis(self.scores(logits), chosen, axis=-1)
        if self.normalise:
            weights = weights / weights.sum(axis=-1, keepdims=True)
        return Routing(chosen, self.scale * weights, np.full(chosen.shape[:-1], np.inf))

    def route(self, logits: Floats, bias: Floats | None = None) -> Routing:
        # Scores keep the order of the logits, and move at most a quarter or a third as far.
        ranks, slope = (logits, 1.0) if bias is None else (self.scores(logits) + bias, 1 / (4 if self.is_biased else 3))
        grouped = ranks.reshape(*ranks.shape[:-1], self.groups, -1)
        kept, group_lead = best_of(np.sort(grouped)[..., -self.group_top :].sum(axis=-1), self.kept_groups)
        is_kept = (kept[..., None] == np.arange(self.groups)).any(axis=-2)
        experts, lead = best_of(np.where(is_kept[..., None], grouped, -np.inf).reshape(ranks.shape), self.chosen)
        return replace(self.follow(logits, experts), margin=np.minimum(lead, group_lead / self.group_top) / slope)
