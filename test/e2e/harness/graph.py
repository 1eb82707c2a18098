"""Writes a graph in the model dialect, and works out beside it what each value must be.

Inputs come from the embedding table, and the values to check leave as the logits, side by side. The graph is
evaluated on a few texts, in which the token at `position` of text `t` has the id `t * length + position`. Each value
carries the variance of its rounding error, to first order, so that tolerances follow from the number format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness import sparse
from harness.checkpoint import Checkpoint, Format, word_tensor
from harness.numbers import FLOAT32_ROUNDOFF, Floats, cached_in_8_bits, rounded
from harness.reference import pair_slices, rms, rotate
from harness.routing import Router, Routing, sigmoid

# The table's shape is known only once the graph is complete.
TABLE_ROWS, TABLE_COLUMNS = "TABLE_ROWS", "TABLE_COLUMNS"
# Near the bottom of float32's range, where exponentials are cut off and errors stop being relative.
NEGLIGIBLE = 2.0**-100


@dataclass(frozen=True)
class Value:
    name: str
    exact: Floats  # [texts, length, width] or [texts, length, heads, width]
    variance: Floats

    @property
    def type(self) -> str:
        return activation_type(self.exact)

    @property
    def width(self) -> int:
        return int(self.exact.shape[-1])


@dataclass(frozen=True)
class History:
    name: str
    type: str
    rows: Floats  # [texts, rows, heads, width]
    variance: Floats
    seen: sparse.Mask  # [length, rows]


@dataclass(frozen=True)
class Selection:
    name: str
    type: str
    seen: sparse.Mask  # [texts, length, rows]


@dataclass(frozen=True)
class Route:
    name: str
    type: str
    experts: int
    routing: Routing


def activation_type(values: Floats) -> str:
    return f"tensor<?x{'x'.join(map(str, values.shape[2:]))}xf32>"


def literal(number: float) -> str:
    return f"{number:.9e}"


class Graph:
    def __init__(self, roundoff: float, texts: int, length: int, noise_width: int, cache_type: str = "") -> None:
        self.roundoff, self.rows, self.cache_type = roundoff, (texts, length), cache_type
        self.checkpoint = Checkpoint()
        self.random = self.checkpoint.random
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.columns: list[Floats] = []
        self.noise_block = self.input(rounded(self.random.normal(size=(*self.rows, noise_width)), "bf16"))
        converting = f"model.convert {self.noise_block.name} : {self.noise_block.type}"
        self.narrow_block = self.value(converting, self.noise_block.exact, self.noise_block.variance)

    def emit(self, op: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return name

    def value(self, op: str, exact: Floats, variance: Floats) -> Value:
        return Value(self.emit(f"{op} -> {activation_type(exact)}"), exact, variance)

    def rounding(self, values: Floats) -> Floats:
        """The variance that one rounding adds."""
        return (self.roundoff * values) ** 2 / 3 + NEGLIGIBLE**2

    def computed(self, op: str, exact: Floats, variance: Floats) -> Value:
        return self.value(op, exact, variance + self.rounding(exact))

    def load(self, name: str, weight_type: str) -> str:
        self.declarations.append(f'model.weight @"{name}" : {weight_type}')
        return self.emit(f'model.weight.load @"{name}" : {weight_type}')

    def vector(self, values: Floats) -> tuple[str, str, Floats]:
        """A float32 weight's name in the graph, its type and its values."""
        name, vector_type = f"vector{len(self.lines)}.weight", f"tensor<{'x'.join(map(str, values.shape))}xf32>"
        return self.load(name, vector_type), vector_type, self.checkpoint.add(name, values, "f32")

    def input(self, values: Floats) -> Value:
        """The given values for each token, in float32."""
        exact = rounded(np.broadcast_to(values, (*self.rows, values.shape[-1])), "f32")
        first = sum(block.shape[-1] for block in self.columns)
        self.columns.append(exact)
        return self.value(
            f"model.slice %embedded from {first} : tensor<?x{TABLE_COLUMNS}xf32>", exact, np.zeros_like(exact)
        )

    def noise(self, width: int, heads: int = 0, first: int = 0, narrow: bool = True) -> Value:
        """Normal values that bf16 holds exactly. On a GPU they arrive as bf16 where `narrow`, and else as f32."""
        flat = self.slice(self.narrow_block if narrow else self.noise_block, first, width * max(heads, 1))
        return self.reshape(flat, heads, width) if heads else flat

    def slice(self, x: Value, first: int, width: int) -> Value:
        assert first + width <= x.width
        run = slice(first, first + width)
        return self.value(f"model.slice {x.name} from {first} : {x.type}", x.exact[..., run], x.variance[..., run])

    def reshape(self, x: Value, *shape: int) -> Value:
        exact, variance = x.exact.reshape(*self.rows, *shape), x.variance.reshape(*self.rows, *shape)
        return self.value(f"model.reshape {x.name} : {x.type}", exact, variance)

    def concat(self, a: Value, b: Value) -> Value:
        exact, variance = np.concatenate([a.exact, b.exact], -1), np.concatenate([a.variance, b.variance], -1)
        return self.value(f"model.concat {a.name}, {b.name} : {a.type}, {b.type}", exact, variance)

    def add(self, a: Value, b: Value) -> Value:
        exact = a.exact + b.exact
        variance = a.variance + b.variance + self.rounding(exact)
        return Value(self.emit(f"model.add {a.name}, {b.name} : {a.type}"), exact, variance)

    def scale(self, x: Value, factor: float) -> Value:
        op = f"model.scale {x.name} by {literal(factor)} : {x.type}"
        return self.computed(op, x.exact * factor, x.variance * factor**2)

    def permute(self, x: Value, route: Route | None = None) -> Value:
        orders = np.stack([self.random.permutation(x.width) for _ in range(route.experts if route else 1)])
        layer = f"matrix{len(self.lines)}{'.*' if route else ''}"
        for index, order in enumerate(orders):  # in groups of one column
            self.checkpoint.tensors[f"{layer.replace('*', str(index))}.g_idx"] = word_tensor(order.argsort())
        order_type = f"tensor<{f'{route.experts}x' if route else ''}1x{x.width}xf32>"
        experts = f" experts({route.name} : {route.type})" if route else ""
        op = (
            f"model.permute {x.name}, {self.load(f'{layer}.input_order', order_type)}{experts} : {x.type}, {order_type}"
        )

        def permuted(values: Floats) -> Floats:
            if not route:
                return values[..., orders[0]]
            return np.take_along_axis(
                values if values.ndim == 4 else values[:, :, None], orders[route.routing.experts], -1
            )

        return self.value(op, permuted(x.exact), permuted(x.variance))

    def swiglu(self, gate: Value, up: Value, limit: float = np.inf) -> Value:
        gates, ups = gate.exact.clip(None, limit), up.exact.clip(-limit, limit)
        share = sigmoid(gates)
        silu, slope = gates * share, share * (1 + gates * (1 - share))
        variance = (slope * ups) ** 2 * gate.variance + (silu**2 + gate.variance) * up.variance
        clause = f" limit {literal(limit)}" if limit < np.inf else ""
        op = f"model.swiglu {gate.name}, {up.name}{clause} : {gate.type}, {up.type}"
        return self.computed(op, silu * ups, variance)

    def norm(self, x: Value, epsilon: float = 1e-6) -> Value:
        weight, weight_type, gains = self.vector(self.random.uniform(0.5, 1.5, x.width))
        factor = gains / rms(x.exact, epsilon)
        op = f"model.norm {x.name}, {weight} epsilon {literal(epsilon)} : {x.type}, {weight_type}"
        return self.computed(op, x.exact * factor, x.variance * factor**2)

    def rope(self, x: Value, adjacent: bool, amplitude: float = 1, fastest: float = 1) -> Value:
        weight, weight_type, frequencies = self.vector(fastest * 1e4 ** -(np.arange(0, x.width, 2) / x.width))
        angles = np.outer(np.arange(self.rows[1]), frequencies)
        angles = angles[:, None] if x.exact.ndim == 4 else angles
        # The angle is a float32 product, whose error grows with it.
        first, second = pair_slices(x.width, adjacent)
        variance = np.empty_like(x.exact)
        variance[..., first] = variance[..., second] = (x.exact[..., first] ** 2 + x.exact[..., second] ** 2) * (
            amplitude * FLOAT32_ROUNDOFF * (angles + 8)
        ) ** 2
        pairing = "adjacent" if adjacent else "halves"
        op = f"model.rope {pairing} {x.name}, {weight} amplitude {literal(amplitude)} : {x.type}, {weight_type}"
        return self.computed(op, amplitude * rotate(x.exact, angles, adjacent), variance)

    def matrices(self, count: int, rows: int, columns: int, form: Format, gain: float) -> tuple[str, str, Floats]:
        """A random stack, or with a `count` of 0 a lone matrix: its name in the graph, its type and its values."""
        layer = f"matrix{len(self.lines)}{'.*' if count else ''}"
        names = [layer.replace("*", str(index)) for index in range(max(count, 1))]
        values = np.stack([self.checkpoint.add_matrix(name, rows, columns, form, gain) for name in names])
        weight_type = f"tensor<{f'{count}x' if count else ''}{rows}x{columns}x{form.element}{form.encoding}>"
        return self.load(f"{layer}.weight", weight_type), weight_type, values

    def linear(
        self,
        x: Value,
        channels: int,
        form: Format,
        route: Route | None = None,
        bias: bool = False,
        precise: bool = False,
        gain: float = 1,
    ) -> Value:
        """Plain, for each head where `x` has heads, or with a `route` for each expert."""
        heads = x.exact.shape[2] if x.exact.ndim == 4 else 0
        weight, weight_type, stack = self.matrices(route.experts if route else heads, channels, x.width, form, gain)

        def product(inputs: Floats, matrices: Floats) -> Floats:
            if not route and not heads:
                return np.asarray(inputs @ matrices[0].T)
            picks = route.routing.experts if route else np.broadcast_to(np.arange(heads), inputs.shape[:3])
            inputs = np.broadcast_to(inputs if heads else inputs[:, :, None], (*picks.shape, x.width))
            result = np.empty((*picks.shape, channels))
            for index, matrix in enumerate(matrices):
                result[picks == index] = inputs[picks == index] @ matrix.T
            return result

        # Both operands may be rounded, and the running sum is rounded to float32 after each term.
        operands = 0 if precise else 2 * self.rounding(x.exact)
        variance = product(x.variance + operands + x.width * (FLOAT32_ROUNDOFF * x.exact) ** 2, stack**2)
        exact = product(x.exact, stack)
        steps = f" experts({route.name} : {route.type})" if route else " precise" if precise else ""
        if bias:
            vector, vector_type, offsets = self.vector(self.random.normal(size=channels))
            exact, steps = exact + offsets, f" bias({vector} : {vector_type})"
        op = f'model.linear ["layer{len(self.lines)}"] {x.name}, {weight}{steps} : {x.type}, {weight_type}'
        return self.value(op, exact, variance) if precise else self.computed(op, exact, variance)

    def route(self, logits: Value, router: Router, bias: Floats | None = None, table: Floats | None = None) -> Route:
        """A `table` has a row for each token id."""
        steps = " normalise" if router.normalise else ""
        if bias is not None:
            vector, vector_type, bias = self.vector(bias)
            steps = f" bias({vector} : {vector_type}){steps}"
        routing = router.route(logits.exact, bias)
        if table is not None:
            matrix, matrix_type, table = self.vector(table)
            steps = f" table({matrix} : {matrix_type}){steps}"
            routing = router.follow(logits.exact, table.reshape(*self.rows, -1))
        # Only exact ties have a rule. A float32 rank is off by a rounding of the bias that it includes.
        closest = 16 * FLOAT32_ROUNDOFF * (1 + (0 if bias is None else np.abs(bias).max()))
        assert np.all((routing.margin == 0) | (routing.margin > closest)), "rounding could tip this test's routing"
        route_type = f"!model.routing<{router.chosen} of {logits.width}>"
        group_top = router.group_top if router.groups > 1 else 1
        name = self.emit(
            f"model.route {router.scoring} {logits.name}{steps} "
            f"scale {literal(router.scale)} {{groups = {router.groups}, kept_groups = {router.kept_groups}, "
            f"group_top = {group_top}}} : {logits.type} -> {route_type}"
        )
        return Route(name, route_type, logits.width, routing)

    def combine(self, x: Value, route: Route) -> Value:
        weights = route.routing.weights[..., None]
        variance = (weights**2 * (x.variance + self.rounding(x.exact))).sum(axis=2)
        op = f"model.combine {x.name}, {route.name} : {x.type}, {route.type}"
        return self.computed(op, (weights * x.exact).sum(axis=2), variance)

    def cache(self, rows: Value, window: int = 0, every: int = 1) -> History:
        """A `window` of 0 keeps all rows."""
        exact, variance = (each.reshape(*self.rows, -1, rows.width) for each in (rows.exact, rows.variance))
        symbol = f"@cache{len(self.lines)}"
        history_type = f"!model.history<heads = {exact.shape[2]}, width = {rows.width}>"
        self.declarations.append(f"model.cache {symbol} every {every} window {window}")
        name = self.emit(f"model.append {symbol} {rows.name} : {rows.type} -> {history_type}")
        kept = slice(every - 1, None, every)
        return History(
            name, history_type, exact[:, kept], variance[:, kept], sparse.visible(self.rows[1], every, window)
        )

    def encoded(self, history: History, key_width: int, value_offset: int) -> History:
        """The rows as `--cache-type fp8` leaves them, and as a kernel may round them again."""
        if self.cache_type != "fp8":
            return history
        seams = [value_offset] if key_width <= value_offset >= history.rows.shape[-1] / 2 else []
        runs = [cached_in_8_bits(run, 4 if seams else 3) for run in np.split(history.rows, seams, axis=-1)]
        rows, steps = (np.concatenate(parts, axis=-1) for parts in zip(*runs, strict=True))
        if history.variance.any():  # any error could tip a code
            return replace(history, variance=history.variance + steps**2 / 12)
        return replace(history, rows=rows, variance=self.rounding(rows))

    def attention(
        self, query: Value, rows: Value, value_offset: int, value_width: int, scale: float, window: int = 0
    ) -> Value:
        """Attention to a cache of its own."""
        return self.attend(query, self.cache(rows, window), value_offset, value_width, scale)

    def attend(
        self,
        query: Value,
        history: History,
        value_offset: int,
        value_width: int,
        scale: float,
        selection: Selection | None = None,
        recent: History | None = None,
        sinks: Floats | None = None,
    ) -> Value:
        queries, histories = query.exact.swapaxes(1, 2), [history, recent] if recent else [history]
        histories = [self.encoded(each, query.width, value_offset) for each in histories]

        def keys_and_values(parts: Sequence[Floats]) -> tuple[Floats, Floats]:
            rows = np.concatenate(parts, axis=1).swapaxes(1, 2)
            rows = np.repeat(rows, queries.shape[1] // rows.shape[1], axis=1)
            return rows[..., : query.width].swapaxes(2, 3), rows[..., value_offset : value_offset + value_width]

        keys, values = keys_and_values([each.rows for each in histories])
        key_variance, value_variance = keys_and_values([each.variance for each in histories])
        seen = np.broadcast_to((selection or history).seen, (*self.rows, history.seen.shape[1]))
        clauses = f" selected({selection.name} : {selection.type})" if selection else ""
        if recent:
            seen = np.concatenate([seen, np.broadcast_to(recent.seen, (*self.rows, self.rows[1]))], axis=-1)
            clauses += f" recent({recent.name} : {recent.type})"
        if sinks is not None:
            vector, vector_type, sinks = self.vector(sinks)
            clauses += f" sinks({vector} : {vector_type})"
        weights = sparse.attention_weights(scale * queries @ keys, seen, sinks)
        exact = weights @ values
        # A weight is off by its own rounding and by its score's error. It counts in the sum and in the divisor.
        term_variance = query.variance.swapaxes(1, 2) + query.width * (FLOAT32_ROUNDOFF * queries) ** 2
        score_variance = scale**2 * (term_variance @ keys**2 + queries**2 @ key_variance)
        if sinks is not None:  # an exponent is rounded after the sink has come off it
            score_variance += (2 * FLOAT32_ROUNDOFF * sinks[:, None, None]) ** 2
        weight_variance = self.rounding(weights) + weights**2 * score_variance
        variance = weight_variance @ values**2 + weight_variance.sum(axis=-1, keepdims=True) * exact**2
        variance += weights**2 @ value_variance
        op = (
            f"model.attention {query.name}, {history.name}{clauses} scale {literal(scale)} value_offset {value_offset} "
            f": {query.type}, {history.type}"
        )
        return self.computed(op, exact.swapaxes(1, 2), variance.swapaxes(1, 2))

    def finish(self, results: Sequence[Value]) -> str:
        """The module whose logits begin with `results`, which have no heads. This completes the checkpoint."""
        tokens = self.rows[0] * self.rows[1]
        parts = list(results)
        if (missing := tokens - sum(part.width for part in parts)) > 0:  # each token id needs a logit
            parts.append(self.input(np.zeros(missing)))
        vocabulary = sum(part.width for part in parts)
        table = np.concatenate(self.columns, axis=-1).reshape(tokens, -1)
        table = np.pad(table, ((0, vocabulary - tokens), (0, -table.shape[1] % 8)))
        self.checkpoint.add("table.weight", table, "f32")

        table_type, logits_type = f"tensor<{TABLE_ROWS}x{TABLE_COLUMNS}xf32>", f"tensor<?x{vocabulary}xf32>"
        names, types = ", ".join(part.name for part in parts), ", ".join(part.type for part in parts)
        lines = [
            f"module attributes {{model.max_context = {self.rows[1]} : i64}} {{",
            f"model.weight @table.weight : {table_type}",
            *self.declarations,
            "model.graph @forward {",
            f"%table = model.weight.load @table.weight : {table_type}",
            f"%embedded = model.embed %table : {table_type} -> tensor<?x{TABLE_COLUMNS}xf32>",
            *self.lines,
            f"%all = model.concat {names} : {types} -> {logits_type}",
            f"%logits = model.output_rows %all : {logits_type} -> {logits_type}",
            f"%choices = model.sample %logits : {logits_type}",
            f"model.output %logits, %choices : {logits_type}",
            "}}",
        ]
        return "\n".join(lines).replace(TABLE_ROWS, str(vocabulary)).replace(TABLE_COLUMNS, str(table.shape[1]))
