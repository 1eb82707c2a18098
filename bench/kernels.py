#!/usr/bin/env python3
"""Times single kernels on the GPU, beside the figures of vLLM's Marlin and FlashMLA for an H100.

Each case is a small module of the model dialect, which mlac-compile compiles with random weights like any other. The
time is that of one launch in the replay of a CUDA graph, without dependent launch. A linear stands in the module often
enough that its weights have left the L2 cache when they are read again.
"""

import argparse
import json
import math
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

VOCABULARY, ROTATED_BYTES = 512, 128 << 20
EXPERTS, CHOSEN = 64, 6
RANK, ROPE = 512, 64
FALLBACK_DEPTH, PADDED_DEPTH = 10944, 11008

# Microseconds on an H100 80GB HBM3, by the same method. Marlin is vLLM's commit 4c7c69b4e, in f16 with groups of 64.
LINEAR_TOKENS = (1, 16, 64, 256, 2048)
MARLIN = {
    (2048, 3072): (7.9, 8.1, 13.3, 20.4, 82.3),
    (2048, 2048): (7.9, 8.3, 13.1, 12.7, 57.4),
    (2816, 2048): (9.1, 9.5, 15.3, 15.7, 74.4),
    (2048, 21888): (15.8, 16.9, 30.6, 95.0, 710),
    (7168, 18432): (33.4, 35.5, 56.1, 196, 1595),
    (16384, 7168): (30.6, 31.4, 77.4, 194, 1381),
}
# Without sorting, the activation or the final sum.
EXPERT_TOKENS = (1, 16, 64, 512, 4096)
MARLIN_EXPERTS = {(2048, 2816): (14.9, 60.5, 79.7, 191, 1108), (1408, 2048): (11.6, 35.4, 45.4, 107, 624)}
# FlashMLA is commit 9241ae3, in bf16, with its merge. The keys are heads, and the cases are batch and context.
ATTENTION_CASES = ((1, 4096), (1, 32768), (64, 4096), (128, 8192))
INDEX_HEADS, INDEX_WIDTH, SELECTED, SPARSE_HEADS, SPARSE_CONTEXT = 64, 128, 2048, 128, 131072
FLASH_MLA = {16: (22.6, 45.7, 106, 390), 128: (19.9, 41.1, 121, 526)}


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    @property
    def type(self) -> str:
        return f"tensor<?x{'x'.join(map(str, self.shape))}xf32>"


@dataclass
class Module:
    declarations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def emit(self, op: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return name

    def value(self, op: str, *shape: int) -> Value:
        return Value(self.emit(f"{op} -> {Value('', shape).type}"), shape)

    def weight(self, name: str, shape: str) -> tuple[str, str]:
        self.declarations.append(f'model.weight @"{name}" : tensor<{shape}>')
        return self.emit(f'model.weight.load @"{name}" : tensor<{shape}>'), f"tensor<{shape}>"

    def reshape(self, x: Value, *shape: int) -> Value:
        return x if shape == x.shape else self.value(f"model.reshape {x.name} : {x.type}", *shape)

    def noise(self, *shape: int) -> Value:
        width = math.prod(shape)
        table, table_type = self.weight(f"embed{len(self.lines)}.weight", f"{VOCABULARY}x{width}xbf16")
        return self.reshape(self.value(f"model.embed {table} : {table_type}", width), *shape)

    def fresh(self, x: Value) -> Value:
        """A copy in bf16. Linears on one input would be joined, and launches that are neighbours might share a grid."""
        return self.value(f"model.scale {x.name} by 1.0 : {x.type}", *x.shape)

    def route(self, x: Value) -> str:
        weight, weight_type = self.weight(f"router{len(self.lines)}.weight", f"{EXPERTS}x{x.shape[0]}xbf16")
        logits = self.value(f'model.linear ["router"] {x.name}, {weight} precise : {x.type}, {weight_type}', EXPERTS)
        routing = f"!model.routing<{CHOSEN} of {EXPERTS}>"
        return f"{self.emit(f'model.route softmax {logits.name} scale 1.0 : {logits.type} -> {routing}')} : {routing}"

    def linear(self, x: Value, channels: int, routing: str = "") -> None:
        label, x = f"{x.shape[-1]}x{channels}", self.fresh(x)
        stack, star, experts = (f"{EXPERTS}x", ".*", f" experts({routing})") if routing else ("", "", "")
        shape = f"{stack}{channels}x{x.shape[-1]}xf16, #model.encoding<int4, group = 64>"
        weight, weight_type = self.weight(f"matrix{len(self.lines)}{star}.weight", shape)
        op = f'model.linear ["{label}"] {x.name}, {weight}{experts} : {x.type}, {weight_type}'
        self.results.append(self.value(op, CHOSEN, channels) if routing else self.value(op, channels))

    def cache(self, label: str, width: int, turned: bool = False) -> tuple[str, str]:
        rows, history = self.fresh(self.noise(width)), f"!model.history<heads = 1, width = {width}>"
        if turned:
            frequencies, vector = self.weight("frequencies", f"{width // 2}xf32")
            rows = self.value(
                f"model.rope halves {rows.name}, {frequencies} amplitude 1.0 : {rows.type}, {vector}", width
            )
        self.declarations.append(f'model.cache @"{label}"')
        return self.emit(f'model.append @"{label}" {rows.name} : {rows.type} -> {history}'), history

    def select(self) -> str:
        """The keys are turned, since only so many tokens would have only so many scores."""
        query, weights = self.fresh(self.noise(INDEX_HEADS, INDEX_WIDTH)), self.fresh(self.noise(INDEX_HEADS))
        keys, history = self.cache("indexer", INDEX_WIDTH, turned=True)
        selection = f"!model.selection<{SELECTED}>"
        op = f"model.select {query.name}, {weights.name}, {keys} : {query.type}, {weights.type}, {history}"
        return f" selected({self.emit(f'{op} -> {selection}')} : {selection})"

    def attention(self, heads: int, selected: str = "") -> None:
        query = self.fresh(self.noise(heads, RANK + ROPE))
        cache, history = self.cache(f"{heads} heads", RANK + ROPE)
        op = f"model.attention {query.name}, {cache}{selected} scale 0.04 value_offset 0 : {query.type}, {history}"
        self.results.append(self.value(op, heads, RANK))

    def text(self) -> str:
        """The logits are the end of each result, so that none is dead."""
        share = VOCABULARY // len(self.results)
        parts = []
        for index, result in enumerate(self.results):
            flat = self.reshape(result, math.prod(result.shape))
            width = share + (VOCABULARY % len(self.results) if index == 0 else 0)
            end = self.value(f"model.slice {flat.name} from {flat.shape[0] - width} : {flat.type}", width)
            parts.append(self.fresh(end))
        names, types = ", ".join(part.name for part in parts), ", ".join(part.type for part in parts)
        whole = self.value(f"model.concat {names} : {types}", VOCABULARY)
        logits = self.value(f"model.output_rows {whole.name} : {whole.type}", VOCABULARY)
        choices = self.emit(f"model.sample {logits.name} : {logits.type}")
        body = [*self.lines, f"model.output {logits.name}, {choices} : {logits.type}"]
        head = "module attributes {model.max_context = 262144 : i64} {"
        return "\n".join([head, *self.declarations, "model.graph @forward {", *body, "}}"])


def copies_of(weights: int) -> int:
    return max(math.ceil(ROTATED_BYTES / (weights / 2)), 3)


def linears_module() -> Module:
    """The shapes take turns, so together they need to pass the cache's size only once."""
    module = Module()
    shapes = [*MARLIN, (FALLBACK_DEPTH, 2048), (PADDED_DEPTH, 2048)]
    inputs = {depth: module.noise(depth) for depth in dict.fromkeys(depth for depth, _ in shapes)}
    for _ in range(copies_of(sum(depth * channels for depth, channels in shapes))):
        for depth, channels in shapes:
            module.linear(inputs[depth], channels)
    return module


def experts_module() -> Module:
    module = Module()
    (width, gated_width), (inner_width, _) = MARLIN_EXPERTS
    x, inner = module.noise(width), module.noise(CHOSEN, inner_width)
    for _ in range(copies_of(CHOSEN * width * (gated_width + inner_width))):
        module.linear(x, gated_width, module.route(x))
        module.linear(inner, width, module.route(x))
    return module


def attention_module() -> Module:
    module = Module()
    for heads in FLASH_MLA:
        module.attention(heads)
    return module


def sparse_module() -> Module:
    module = Module()
    module.attention(SPARSE_HEADS, module.select())
    return module


MODULES = {"linears": linears_module, "experts": experts_module, "attention": attention_module, "sparse": sparse_module}


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{Path(str(command[0])).name} failed: {done.stderr.strip()}")
    return done.stdout


@dataclass
class Runner:
    tools: Path
    folder: Path
    device: str = ""

    def compile(self, name: str, flags: Sequence[str]) -> None:
        source = self.folder / f"{name}.mlir"
        source.write_text(MODULES[name]().text())
        flags = ["--target", "cuda", "--random-weights", "7", *flags]
        call(self.tools / "mlac-compile", source, "-o", self.folder / name, *flags)

    def times(self, name: str, key: str = "first_layers", **sizes: int) -> dict[str, float]:
        """The microseconds of each case's launches, by its label or by another `key` of the profile."""
        flags = [f"--{flag.replace('_', '-')}={size}" for flag, size in sizes.items()]
        result = json.loads(
            call(self.tools / "mlac-run", self.folder / name, "--profile", "--serial", "--json", *flags)
        )
        self.device = result["device"]
        times: dict[str, float] = {}
        for kernel in result["prompt_kernels"] + result["decode_kernels"]:
            times[kernel[key]] = times.get(kernel[key], 0) + kernel["microseconds"]
        return times


def table(title: str, columns: Sequence[str], rows: dict[str, list[tuple[float, float]]]) -> Iterator[str]:
    """A cell has mlac's time, and the other's as a multiple of that."""
    yield f"| {title} | {' | '.join(columns)} |"
    yield "| --- " * (1 + len(columns)) + "|"
    for name, cells in rows.items():
        yield f"| {name} | {' | '.join(f'{own:,.1f} ({other / own:.2f})' for own, other in cells)} |"
    yield ""


def product_tables(runner: Runner, name: str) -> Iterator[str]:
    counts, peers = (LINEAR_TOKENS, MARLIN) if name == "linears" else (EXPERT_TOKENS, MARLIN_EXPERTS)
    runs = [runner.times(name, prompt_length=tokens, generate=0) for tokens in counts]
    columns = [f"{tokens:,} token{'s' * (tokens > 1)}" for tokens in counts]
    rows = {
        f"{depth} x {channels}": [(run[f"{depth}x{channels}"], time) for run, time in zip(runs, times, strict=True)]
        for (depth, channels), times in peers.items()
    }
    yield from table(f"{name.capitalize()}, K x N (Marlin)", columns, rows)
    if name == "linears":
        cells = [(run[f"{FALLBACK_DEPTH}x2048"], run[f"{PADDED_DEPTH}x2048"]) for run in runs]
        yield from table(f"Fallback (own kernel at K = {PADDED_DEPTH})", columns, {f"{FALLBACK_DEPTH} x 2048": cells})


def attention_table(runner: Runner) -> Iterator[str]:
    runs = [
        runner.times("attention", prompt_length=0, generate=1, batch=batch, depth=context - 1)
        for batch, context in ATTENTION_CASES
    ]
    rows = {
        f"{heads} heads": [(run[f"{heads} heads"], time) for run, time in zip(runs, times, strict=True)]
        for heads, times in FLASH_MLA.items()
    }
    columns = [f"{batch} x {context:,}" for batch, context in ATTENTION_CASES]
    yield from table("Attention, batch x context (FlashMLA)", columns, rows)


def sparse_table(runner: Runner) -> Iterator[str]:
    """V3.2's widths. A step takes 1,024 tokens, so that it is one launch of each kernel."""
    tokens = 1024
    prompt = runner.times("sparse", prompt_length=tokens, generate=0, depth=SPARSE_CONTEXT - tokens)
    decode = runner.times("sparse", "kernel", prompt_length=0, generate=1, depth=SPARSE_CONTEXT - 1)
    operations = 2 * INDEX_HEADS * INDEX_WIDTH * tokens * (SPARSE_CONTEXT - tokens / 2)
    yield f"| Sparse attention at {SPARSE_CONTEXT:,} tokens | Figure |"
    yield "| --- | --- |"
    yield f"| index scores with their selection, TFLOP/s | {operations / prompt['indexer'] / 1e6:,.0f} |"
    for stem, title in (("index_scores", "one row's scores"), ("index_merge", f"one row's top {SELECTED:,}")):
        yield f"| {title} | {sum(time for name, time in decode.items() if stem in name):,.1f} |"
    yield f"| attention, for each 4,096 queries | {prompt[f'{SPARSE_HEADS} heads'] * 4096 / tokens:,.0f} |"
    yield ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=MODULES, help="one group of cases; may repeat")
    parser.add_argument("--bin", type=Path, default=Path(__file__).parent.parent / "build/bin", help="mlac's tools")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for mlac-compile")
    parser.add_argument("--print", choices=MODULES, help="print a group's module, and stop")
    arguments = parser.parse_args()
    if arguments.print:
        print(MODULES[arguments.print]().text())
        return

    names = arguments.only or list(MODULES)
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.bin, Path(folder))
        with ThreadPoolExecutor(1 if "--tune" in arguments.flags else len(names)) as pool:
            list(pool.map(lambda name: runner.compile(name, arguments.flags), names))
        for name in names:
            tables = {"attention": attention_table, "sparse": sparse_table}
            for line in tables[name](runner) if name in tables else product_tables(runner, name):
                print(line, flush=True)
    print(f"Microseconds on the {runner.device}. In brackets: how many times as long the other kernel takes.")


if __name__ == "__main__":
    main()
