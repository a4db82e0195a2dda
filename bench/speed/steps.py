"""Whole PyTorch steps, timed by steps_worker.py."""

import contextlib
import itertools
import sys
import time
from collections.abc import Mapping, Sequence

from .arms import BENCH, Arm
from .table import Row
from .team import Round, Team

MOST_TEAMS = 4
WORKER_BYTES = 3 << 30
START_SECONDS = 120
# Beyond these, a fresh team tells more than further rounds do.
TEAM_SECONDS = {"train": 2, "decode": 1.25, "decode-graph": 0.5}
ROUNDS = {"train": 1, "decode": 8, "decode-graph": 1}


def rows() -> list[Row]:
    return [
        Row("train", "Training step", 1.005),
        Row("decode", "Decode step, eager (CPU-bound)", 1.005),
        Row("decode-graph", "Decode step, CUDA graph", 1.005),
    ]


def measure_wave(wanted: Mapping[str, Row], arms: Sequence[Arm], count: int) -> bool:
    """Starts `count` teams at once, since PyTorch is slow to start. Returns whether any worked."""
    keys = [key for key in ROUNDS if key in wanted]
    with contextlib.ExitStack() as stack:
        teams = [stack.enter_context(Team()) for _ in range(count)]
        for team in teams:
            for arm in arms:
                team.add(arm, [sys.executable, BENCH / "steps_worker.py", *keys])
        for team in teams:
            team.gather(START_SECONDS, "start")
        for key, team in itertools.product(keys, teams):
            rounds: list[Round] = []
            deadline = time.monotonic() + TEAM_SECONDS[key]
            while team.workers and time.monotonic() < deadline:
                rounds += team.take_turns(key, ROUNDS[key])
            wanted[key].record(rounds)
        for team in teams:
            team.stop()
        return any(team.workers for team in teams)


def measure(wanted: Mapping[str, Row], arms: Sequence[Arm], seconds: float, free: int) -> None:
    """Measures with one wave of teams after another, each as many as fit in `free` bytes."""
    count = max(1, min(MOST_TEAMS, free // (WORKER_BYTES * len(arms))))
    deadline = time.monotonic() + seconds
    while measure_wave(wanted, arms, count) and time.monotonic() < deadline:
        pass
