"""A prompt that is kept open, so that single commands can be timed."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from measure import WAVETRAP

# No command has this name, so its error marks the end of the one before.
MARK = "zzz"


class Session:
    def __init__(self, paths: Sequence[str | Path] = ()) -> None:
        self.process = subprocess.Popen(
            [WAVETRAP, "debug", *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, command: str, expected: str = "") -> float:
        """The seconds that it took."""
        assert self.process.stdin and self.process.stdout
        start = time.perf_counter()
        print(command, MARK, sep="\n", file=self.process.stdin, flush=True)
        output = ""
        while (line := self.process.stdout.readline()) and f"`{MARK}`" not in line:
            output += line
        seconds = time.perf_counter() - start
        if expected not in output or "error:" in output:
            sys.exit(f"wrong answer to `{command}`:\n{output}")
        return seconds

    def close(self) -> None:
        self.process.communicate()
