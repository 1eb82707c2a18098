#!/usr/bin/env python3
"""Measures mlac-serve: an agent's turns, a repeated prompt, and one stream and many against `mlac-run --bench`.

Prompts are random ids, so only --constrained and the turns of a chat need a tokenizer. docs/performance.md describes
the method.
"""

import argparse
import contextlib
import inspect
import itertools
import json
import os
import random
import selectors
import socket
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
PATIENCE_SECONDS = 600
# Streams that repeat each other's tokens use fewer experts than the benchmark's random ones, and so run too fast.
LEAST_DISTINCT_SHARE = 0.8
TURN_TOKENS = 64  # that an agent's next turn adds to what is cached
TURNS = 9  # that are timed, after one that is not
TURN_ANSWER_TOKENS = 8  # enough for drafts, whose search may hold the first token up
CHAT_MESSAGES = 32
# A CPU takes prompts in such small chunks that, at a GPU's sizes, the first stream would end before the last began.
DEFAULT_STREAMS_AND_DEPTH = {"cuda": (64, 1024), "cpu": (8, 128)}
# Its answers never end, and move through keys, strings, numbers and flags, whose masks cost differently.
ITEM: dict[str, Any] = {
    "name": {"type": "string", "maxLength": 24},
    "count": {"type": "integer", "minimum": 0, "maximum": 9999},
}
ITEM |= {"kind": {"enum": ["file", "folder", "link"]}, "done": {"type": "boolean"}}
SCHEMA = {
    "type": "array",
    "minItems": 64,
    "items": {"type": "object", "properties": ITEM, "required": list(ITEM), "additionalProperties": False},
}

Fields = dict[str, Any]  # of a request
Figures = dict[str, Any]


class MeasurementError(Exception):
    pass


@dataclass
class Stream:
    """One answer. While the clock runs its bytes are only kept, so that the client is not what is measured."""

    sent: float
    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    first_arrival: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0

    def parse(self, expected_tokens: int) -> None:
        whole = b"".join(piece for _, piece in self.pieces)
        if whole.split(maxsplit=2)[1:2] != [b"200"]:
            raise MeasurementError(f"the server refused a request: {whole.decode(errors='replace')}")
        unfinished, answer_tokens = b"", 0
        for arrival, piece in self.pieces:
            *lines, unfinished = (unfinished + piece).split(b"\n")
            for event in (json.loads(line[len("data: ") :]) for line in lines if line.startswith(b"data: {")):
                for choice in event.get("choices", ()):
                    self.first_arrival = self.first_arrival or arrival  # no choice comes before its first token
                    self.tokens += choice.get("token_ids", ())
                    self.times += [arrival] * len(choice.get("token_ids", ()))
                if usage := event.get("usage"):
                    self.prompt_tokens, answer_tokens = usage["prompt_tokens"], usage["completion_tokens"]
                    self.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
        if answer_tokens != expected_tokens:
            raise MeasurementError(f"a stream has {answer_tokens} of {expected_tokens} tokens: {whole[-300:]!r}")


class Client:
    def __init__(self, port: int, vocabulary: int) -> None:
        self.port, self.vocabulary, self.random = port, vocabulary, random.Random(0)
        self.is_constrained = False

    def prompt(self, length: int) -> list[int]:
        return self.random.choices(range(self.vocabulary), k=length)

    def post(self, path: str, fields: Fields) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{HOST}:{self.port}{path}", json.dumps(fields).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def request(self, question: Fields, tokens: int, temperature: float) -> bytes:
        fields = question | {"max_tokens": tokens, "temperature": temperature, "top_p": 1, "top_k": 0}
        fields |= {"seed": self.random.getrandbits(31)}
        fields |= {"guided_json": SCHEMA} if self.is_constrained else {"ignore_eos": True}
        body = json.dumps(fields | {"stream": True, "stream_options": {"include_usage": True}})
        path = "/v1/chat/completions" if "messages" in question else "/v1/completions"
        head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\nConnection: close"
        return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def run(self, prompts: Sequence[list[int]], tokens: int, temperature: float) -> list[Stream]:
        return self.ask([{"prompt": prompt, "return_token_ids": True} for prompt in prompts], tokens, temperature)

    def ask(self, questions: Sequence[Fields], tokens: int, temperature: float) -> list[Stream]:
        """Sends all at once, each on its own connection. They are encoded and connected before the clock starts."""
        requests = [self.request(question, tokens, temperature) for question in questions]
        streams = []
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
            connections = [stack.enter_context(socket.create_connection((HOST, self.port))) for _ in requests]
            for connection, request in zip(connections, requests, strict=True):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                streams.append(Stream(time.perf_counter()))
                connection.sendall(request)
                selector.register(connection, selectors.EVENT_READ, (connection, streams[-1]))
            while selector.get_map():
                if not (ready := selector.select(PATIENCE_SECONDS)):
                    raise MeasurementError(f"the server sent nothing for {PATIENCE_SECONDS} s")
                for connection, stream in (key.data for key, _ in ready):
                    if piece := connection.recv(1 << 16):
                        stream.pieces.append((time.perf_counter(), piece))
                    else:
                        selector.unregister(connection)
        for stream in streams:
            stream.parse(tokens)
        return streams


def milliseconds(seconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(seconds)
    return {"median": 1e3 * statistics.median(ordered), "p99": 1e3 * ordered[len(ordered) * 99 // 100]}


def first_token_ms(streams: Sequence[Stream]) -> dict[str, float]:
    return milliseconds([stream.first_arrival - stream.sent for stream in streams])


def decode_rate(streams: Sequence[Stream]) -> float:
    """Tokens a second while all of the streams decode, which is what --bench times."""
    start, end = max(stream.times[0] for stream in streams), min(stream.times[-1] for stream in streams)
    if end <= start:
        raise MeasurementError("a stream ended before the last began; raise --generate, or lower --depth")
    return sum(start < arrival <= end for stream in streams for arrival in stream.times) / (end - start)


def distinct_share(streams: Sequence[Stream]) -> float:
    """The share of different tokens among the streams' nth ones, on average."""
    columns = zip(*(stream.tokens for stream in streams), strict=True)
    return statistics.mean(len(set(column)) / len(streams) for column in columns)


def measure_decoding(client: Client, count: int, temperature: float, arguments: argparse.Namespace) -> Figures:
    rounds = [
        client.run([client.prompt(arguments.depth) for _ in range(count)], arguments.generate + 1, temperature)
        for _ in range(arguments.repeats if count == 1 else 1)
    ]
    streams = list(itertools.chain(*rounds))
    gaps = [later - earlier for stream in streams for earlier, later in itertools.pairwise(stream.times)]
    return {
        "streams": count,
        "temperature": temperature,
        "tokens_per_second": statistics.median(map(decode_rate, rounds)),
        "distinct_share": min(map(distinct_share, rounds)),
        "first_token_ms": first_token_ms(streams),
        "between_tokens_ms": milliseconds(gaps),
    }


def measure_constrained(client: Client, plain: Figures, arguments: argparse.Namespace) -> Figures:
    """The case that `plain` describes, under a schema."""
    client.is_constrained = True
    client.run([client.prompt(8)], 8, 0)  # compiles the schema
    case = measure_decoding(client, plain["streams"], plain["temperature"], arguments)
    client.is_constrained = False
    return case | {"share_of_plain": case["tokens_per_second"] / plain["tokens_per_second"]}


def turns_of_ids(client: Client, length: int) -> list[Fields]:
    """Each adds tokens of its own to one prompt. Like an agent, it does not ask to have the prompt's ids sent back."""
    prompt = client.prompt(length)
    return [{"prompt": prompt + client.prompt(TURN_TOKENS), "return_token_ids": False} for _ in range(2 + TURNS)]


def turns_of_chat(client: Client, length: int) -> list[Fields]:
    """The same as messages, which quote Python's own code. The template's tokens come on top."""
    source = inspect.getsource(argparse)
    ids = client.post("/tokenize", {"prompt": source, "add_special_tokens": False})["tokens"]

    def messages(count: int, tokens: int) -> list[Fields]:
        starts = [client.random.randrange(max(len(ids) - tokens, 1)) for _ in range(count)]
        texts = [client.post("/detokenize", {"tokens": ids[start : start + tokens]})["prompt"] for start in starts]
        return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]

    history = messages(CHAT_MESSAGES, max(length // CHAT_MESSAGES, 1))
    return [{"messages": history + messages(1, TURN_TOKENS)} for _ in range(2 + TURNS)]


def measure_turns(client: Client, turns: Sequence[Fields]) -> Figures:
    """The first fills the cache, and the second warms up."""
    timed = [client.ask([turn], TURN_ANSWER_TOKENS, 0)[0] for turn in turns][2:]
    return {
        "cached_tokens": min(stream.cached_tokens for stream in timed),
        "new_tokens": statistics.median_low(stream.prompt_tokens - stream.cached_tokens for stream in timed),
        "first_token_ms": first_token_ms(timed),
    }


def can_chat(client: Client) -> bool:
    try:
        client.post("/tokenize", {"messages": [{"role": "user", "content": "a"}]})
    except urllib.error.HTTPError:
        return False
    return True


def measure_repeated_prompt(client: Client, arguments: argparse.Namespace) -> Figures:
    fresh, repeated = [], []
    for _ in range(arguments.repeats):
        prompt = client.prompt(arguments.prompt_length)
        fresh += client.run([prompt], 2, 0)
        repeated += client.run([prompt], 2, 0)
    return {
        "tokens": arguments.prompt_length,
        "cached_tokens": min(stream.cached_tokens for stream in repeated),
        "fresh_first_token_ms": first_token_ms(fresh),
        "repeated_first_token_ms": first_token_ms(repeated),
        "speedup": first_token_ms(fresh)["median"] / first_token_ms(repeated)["median"],
    }


def bench_rate(batch: int, arguments: argparse.Namespace) -> float:
    sizes = ["--prompt-length", 0, "--generate", arguments.generate, "--depth", arguments.depth, "--batch", batch]
    repeats = ["--repeats", arguments.repeats if batch == 1 else 1]
    command = [arguments.bin / "mlac-run", arguments.artifact, "--bench", "--json", *sizes, *repeats, *arguments.shared]
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(printed)["decode_tokens_per_second"])


@contextlib.contextmanager
def serving(arguments: argparse.Namespace, vocabulary: int) -> Iterator[Client]:
    command = [arguments.bin / "mlac-serve", arguments.artifact, "--port", "0", *arguments.shared]
    environment = {name: value for name, value in os.environ.items() if name != "MLAC_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            if not server.stdout or not (greeting := server.stdout.readline()):
                raise MeasurementError("mlac-serve did not start")
            yield Client(int(greeting.rpartition(":")[2]), vocabulary)
        finally:
            server.kill()


def spread(times: dict[str, float]) -> str:
    return f"{times['median']:.2f} / {times['p99']:.2f}"


def describe_decoding(case: Figures) -> str:
    collapse = "; the streams have collapsed, so this rate flatters" * (case["distinct_share"] < LEAST_DISTINCT_SHARE)
    return (
        f"batch {case['streams']}, temperature {case['temperature']:g}: {case['tokens_per_second']:.0f} tokens/s, "
        f"{case['share_of_bench']:.1%} of --bench's {case['bench_tokens_per_second']:.0f}\n"
        f"  first token {spread(case['first_token_ms'])}, between tokens {spread(case['between_tokens_ms'])}, "
        f"distinct tokens {case['distinct_share']:.0%}{collapse}"
    )


def describe_constrained(case: Figures) -> str:
    return (
        f"  constrained: {case['tokens_per_second']:.0f} tokens/s, {case['share_of_plain']:.1%} of the plain rate, "
        f"distinct tokens {case['distinct_share']:.0%}"
    )


def describe_repeated_prompt(case: Figures) -> str:
    return (
        f"repeated prompt of {case['tokens']} tokens, {case['cached_tokens']} cached: {case['speedup']:.1f}x sooner\n"
        f"  first token {spread(case['fresh_first_token_ms'])}, then {spread(case['repeated_first_token_ms'])}"
    )


def describe_turns(kind: str, case: Figures) -> str:
    return (
        f"turn as {kind}, {case['new_tokens']} tokens after {case['cached_tokens']} cached: "
        f"first token {spread(case['first_token_ms'])}"
    )


def measure(arguments: argparse.Namespace) -> Figures:
    """Prints each case as it ends. The runner goes first, since the server takes the GPU's memory."""
    manifest = json.loads((arguments.artifact / "manifest.json").read_text())
    plan = json.loads((arguments.artifact / manifest["ranks"][0]["plan"]).read_text())
    streams, depth = DEFAULT_STREAMS_AND_DEPTH[manifest["target"]]
    arguments.streams, arguments.depth = arguments.streams or streams, arguments.depth or depth
    counts = () if arguments.only_turns else (1, arguments.streams)
    bench_rates = {count: bench_rate(count, arguments) for count in counts}
    print("Times are in ms: the median / the 99th percentile.")
    with serving(arguments, plan["vocabulary"]) as client:
        figures: Figures = {"turns": {}}
        for kind, make in ({"ids": turns_of_ids} | ({"chat": turns_of_chat} if can_chat(client) else {})).items():
            figures["turns"][kind] = measure_turns(client, make(client, arguments.prompt_length))
            print(describe_turns(kind, figures["turns"][kind]), flush=True)
        if arguments.only_turns:
            return figures
        client.run([client.prompt(arguments.depth)], 8, 0)  # a warm-up, as --bench has
        figures |= {"repeated_prompt": measure_repeated_prompt(client, arguments), "decoding": []}
        print(describe_repeated_prompt(figures["repeated_prompt"]), flush=True)
        for temperature, (count, rate) in itertools.product(arguments.temperature, bench_rates.items()):
            case = measure_decoding(client, count, temperature, arguments)
            case |= {"bench_tokens_per_second": rate, "share_of_bench": case["tokens_per_second"] / rate}
            figures["decoding"].append(case)
            print(describe_decoding(case), flush=True)
            if arguments.constrained:
                case["constrained"] = measure_constrained(client, case, arguments)
                print(describe_constrained(case["constrained"]), flush=True)
    return figures


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin", help="the tools")
    parser.add_argument("--streams", type=positive, help="the size of the batch; by default 64, or 8 on a CPU")
    parser.add_argument("--depth", type=positive, help="tokens in each prompt; by default 1024, or 128 on a CPU")
    parser.add_argument("--generate", type=positive, default=160, help="decode steps of each stream")
    parser.add_argument("--prompt-length", type=positive, default=4096, help="tokens that are cached or repeated")
    parser.add_argument("--only-turns", action="store_true", help="measure nothing but an agent's turns")
    parser.add_argument("--repeats", type=positive, default=3, help="runs of one stream and of the repeated prompt")
    parser.add_argument("--temperature", type=float, nargs="+", default=[0, 1], help="each is measured in turn")
    parser.add_argument("--constrained", action="store_true", help="also measure each case under a JSON schema")
    parser.add_argument("--threads", type=positive, help="for both tools")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    arguments.shared = ["--threads", str(arguments.threads)] if arguments.threads else []
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        figures = measure(arguments)
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=2) + "\n")
    except (MeasurementError, OSError, subprocess.CalledProcessError) as error:
        print(f"serve_load.py: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
