"""Timing and peak memory of a command, and the ratio lines that every benchmark prints."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

WAVETRAP = os.environ.get("WAVETRAP", "target/release/wavetrap")


@dataclass
class Run:
    seconds: float
    mebibytes: float
    output: str
    cpu_seconds: float


def once(command: Sequence[str | Path]) -> Run:
    # A child's peak counts the process that forked it, so a small one has to do the forking.
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        done = subprocess.run(
            ["time", "-f", "%U %S %M", "-o", usage.name, *command],
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        seconds = time.perf_counter() - start
        user, system, kibibytes = map(float, usage.read().split()[-3:])
        return Run(seconds, kibibytes / 1024, done.stdout, user + system)


def best(command: Sequence[str | Path], runs: int = 3) -> Run:
    """The fastest of several runs, which is the one least disturbed."""
    return min((once(command) for _ in range(runs)), key=lambda run: run.seconds)


class Targets:
    """Prints each figure against its limit, and remembers whether all held."""

    def __init__(self) -> None:
        self.missed = False

    def at_most(self, what: str, value: float, limit: float) -> None:
        self.missed |= value > limit
        verdict = "MISSED" if value > limit else "ok"
        print(f"{what}: {value:.3g} (at most {limit:.3g}) {verdict}")

    def finish(self) -> None:
        sys.exit(int(self.missed))
