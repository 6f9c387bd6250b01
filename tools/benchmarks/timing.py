"""Timers that give milliseconds, and a fair way to take turns among them."""

import math
import multiprocessing
import statistics
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from peers import PEERS, TRANSFORMER_PEERS, Run

SECONDS = 0.4

Timer = Callable[[], float]


def median_ms(run: Run) -> float:
    first = min(timeit.repeat(run, number=1, repeat=4))
    return 1e3 * statistics.median(
        timeit.repeat(run, number=1, repeat=max(round(SECONDS / first), 5))
    )


def best_of(rounds: int, timers: dict[str, Timer]) -> dict[str, float]:
    """Each timer's least time. They take turns, so a slow spell of the machine hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.2)  # Until the threads of the one before have stopped spinning.
            times[name].append(timer())
    return {name: min(each) for name, each in times.items()}


@cache
def opened(peer: str, file: Path, threads: int) -> Run:
    warnings.simplefilter("ignore")
    return (PEERS | TRANSFORMER_PEERS)[peer].open(
        file, torch.load(file.with_name("sample.pt")), threads
    )


def time_peer(peer: str, file: Path, threads: int) -> float:
    return median_ms(opened(peer, file, threads))


@contextmanager
def peer_timer(peer: str, file: Path, threads: int) -> Iterator[Timer]:
    """Runs a peer on the `sample.pt` beside its file, in a process of its own, since some crash.
    One that does takes forever."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def timer() -> float:
            try:
                return process.submit(time_peer, peer, file, threads).result()
            except RuntimeError as error:
                print(f"{peer} did not run: {error}", file=sys.stderr)
                return math.inf

        yield timer
