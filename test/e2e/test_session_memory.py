"""The memory that a model's sessions share, as they come and go."""

import bisect
import ctypes
import json
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from harness.c_api import Model, Sampling, Session, StatusError
from harness.devices import CPU, EMULATED
from harness.tools import succeed
from test_cache_groups import MIXED, TEXT
from test_draft_layer import V3_DRAFT
from test_windows import SLIDING_LLAMA


def mapped_bytes():
    return int(Path("/proc/self/status").read_text().split("VmSize:")[1].split()[0]) * 1024


def test_closing_gives_memory_back_and_the_others_keep_their_rows(compiled):
    artifact = compiled(CPU, MIXED)
    with closing(Model(artifact.path)) as model, ExitStack() as staying:
        before = mapped_bytes()
        leaving = [Session(model, threads=1) for _ in range(40)]
        kept = [staying.enter_context(closing(Session(model, context=400, threads=1))) for _ in range(2)]
        for length in (100, 200, 300):  # so that their pages lie among each other's
            for start, session in enumerate([*kept, *leaving[:2]]):
                session.logits(TEXT[start : start + length], 1)
        taken = mapped_bytes() - before
        for session in leaving:
            session.close()
        assert mapped_bytes() - before < taken / 2
        for start, session in enumerate(kept):
            tokens = TEXT[start : start + 310]
            assert session.generate(tokens[:301], Sampling(), max_tokens=1).cached_tokens == 300
            np.testing.assert_array_equal(session.logits(tokens, 9), artifact.logits(tokens)[-9:])


def test_the_cache_may_shrink_under_a_call(compiled):
    artifact = compiled(CPU, MIXED)
    with closing(Model(artifact.path)) as model, closing(Session(model, context=200, threads=1)) as session:
        others = [Session(model, threads=1) for _ in range(8)]
        others[0].logits(TEXT[:200], 1)

        def close_one(_token):
            others.pop().close()
            return False

        answer = session.generate(TEXT[5:130], Sampling(), max_tokens=8, ignore_end_tokens=1, cancels=close_one)
        assert answer.tokens == artifact.generate(TEXT[5:130], 8, "--ignore-eos")


def watch_the_driver(path):
    """Runs in a process of its own, which has the emulated driver."""
    driver = ctypes.CDLL("libcuda.so.1")
    seen = []
    with closing(Model(path)) as model, closing(Session(model, context=64)) as session:
        for _ in range(2):
            session.generate([1], Sampling(), max_tokens=4, ignore_end_tokens=1)
            before, recorded = session.logits([1, 2], 1), driver.liveGraphs()
            Session(model, context=1000).close()
            seen.append([recorded, driver.liveGraphs(), driver.liveAllocations()])
            np.testing.assert_array_equal(session.logits([1, 2], 1), before)
    print(json.dumps([*seen, [driver.liveGraphs(), driver.liveAllocations()]]))


@pytest.mark.emulated
def test_a_gpu_drops_its_graphs_and_memory_when_the_cache_moves(compiled):
    artifact = compiled(EMULATED, SLIDING_LLAMA)
    command = (sys.executable, __file__, watch_the_driver.__name__, artifact.path)
    first, second, last = json.loads(succeed(*command, env=artifact.env).stdout)
    assert first[:2] == [1, 0]
    assert second == first
    assert last == [0, 0]


def open_in_the_least_memory(path):
    """Prints the refusals of each source of drafts, on a GPU that just holds the model and a long context."""

    def refusal(memory, draft):
        os.environ["EMULATED_MEMORY"] = str(memory)
        try:
            Session(model, context=2048, draft=draft).close()
        except StatusError as error:
            return str(error)
        return ""

    with closing(Model(path)) as model:
        least = bisect.bisect(range(1 << 28), False, key=lambda memory: not refusal(memory, draft=2))
        print(json.dumps([refusal(least, draft) for draft in range(4)]))


@pytest.mark.emulated
def test_auto_gives_up_the_draft_layer_for_the_first_sessions_context(compiled):
    artifact = compiled(EMULATED, V3_DRAFT)
    command = (sys.executable, __file__, open_in_the_least_memory.__name__, artifact.path)
    *others, mtp = json.loads(succeed(*command, env=artifact.env).stdout)
    assert others == ["", "", ""]
    assert "--draft lookup saves" in mtp


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
