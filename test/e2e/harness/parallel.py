"""Keeps the cores busy with child processes. `taskset` limits how many."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

# This process's share, where pytest has several workers.
CORES = max(len(os.sched_getaffinity(0)) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")), 1)

Item = TypeVar("Item")
Made = TypeVar("Made")


def map_in_parallel(work: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, items))
