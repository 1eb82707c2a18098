"""Keeps the cores busy with child processes. `taskset` limits how many."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

CORES = len(os.sched_getaffinity(0))

Item = TypeVar("Item")
Made = TypeVar("Made")


def map_in_parallel(work: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, items))
