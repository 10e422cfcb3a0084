"""Timing and peak memory of a command, and the ratio lines that every benchmark prints."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "crates/wavetrap/tests/programs"
WAVETRAP = str(Path(os.environ.get("WAVETRAP", ROOT / "target/release/wavetrap")).resolve())
# Files are read at the usual size, and at ten times it.
SCALES = tuple(map(int, os.environ.get("WAVETRAP_SCALES", "1 10").split()))
GB = 10**9


def write_sparse(path: Path, head: bytes, gap: int, tail: bytes) -> None:
    with path.open("wb") as file:
        file.write(head)
        file.seek(gap, os.SEEK_CUR)
        file.write(tail)


@contextmanager
def full_gpus(count: int) -> Iterator[Path]:
    """A folder with the dumps of so many processes, each of a full GPU."""
    dump = Path(os.environ.get("WAVETRAP_CORPUS", ""), "nvidia/synthetic/full-gpu.nvcudmp")
    if not dump.is_file():
        sys.exit("set WAVETRAP_CORPUS to a folder with nvidia/synthetic/full-gpu.nvcudmp")
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            shutil.copy(dump, Path(folder, f"core_1790000000_node{number}_4242.nvcudmp"))
        yield Path(folder)


def in_cluster() -> str:
    """Runs the benchmark again where jobs see only loopback and end with it. Gives its folder."""
    if len(sys.argv) > 1:
        return sys.argv[1]
    script = str(ROOT / "scripts/test-cluster")
    with tempfile.TemporaryDirectory() as folder:
        hold = [script, "hold", folder, "--bare"]
        with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout and holder.stdout.readline()
            again = [script, "run", folder, sys.executable, os.path.abspath(sys.argv[0]), folder]
            sys.exit(subprocess.call(again, env=os.environ | {"WAVETRAP": WAVETRAP}))


@dataclass
class Run:
    seconds: float
    mebibytes: float
    output: str
    cpu_seconds: float
    user_seconds: float


def once(command: Sequence[str | Path]) -> Run:
    # A child's peak counts the process that forked it, so a small one has to do the forking.
    with tempfile.NamedTemporaryFile("r") as peak:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(
            ["time", "-f", "%M", "-o", peak.name, *command],
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        return Run(seconds, int(peak.read().split()[-1]) / 1024, done.stdout, user + system, user)


def best(command: Sequence[str | Path], runs: int = 3) -> Run:
    """The fastest of several runs, which is the one least disturbed."""
    return min((once(command) for _ in range(runs)), key=lambda run: run.seconds)


def in_turns(ours: Sequence[str | Path], peer: Sequence[str | Path], runs: int = 3) -> tuple[Run, Run]:
    """The fastest run of each. They take turns, so that a busy minute does not fall on one alone."""
    pairs = [(once(ours), once(peer)) for _ in range(runs)]
    fastest = [min(side, key=lambda run: run.seconds) for side in zip(*pairs, strict=True)]
    for name, run in zip(("wavetrap", peer[0]), fastest, strict=True):
        print(f"{name}: {run.seconds:.2f} s, {run.cpu_seconds:.2f} s of CPU")
    return fastest[0], fastest[1]


class Targets:
    """Prints each figure against its limit, and remembers whether all held."""

    def __init__(self) -> None:
        self.missed = False

    def at_most(self, what: str, value: float, limit: float) -> None:
        self.missed |= value > limit
        verdict = "MISSED" if value > limit else "ok"
        print(f"{what}: {value:.3g} (at most {limit:.3g}) {verdict}")

    def unmoved_by(self, what: str, large: Run, small: Run) -> None:
        self.at_most(f"time with {what}, against without", large.seconds / small.seconds, 2)
        self.at_most(f"memory with {what}, against without", large.mebibytes / small.mebibytes, 2)

    def finish(self) -> None:
        sys.exit(int(self.missed))
