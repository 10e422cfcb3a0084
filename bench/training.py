"""The constructed logs of training jobs that the benchmarks read."""

import random
from pathlib import Path

SEARCH = ["rg", "--no-config", "-ci", "error|fault|signal|timeout"]
HEALTHY = [
    "step {step} | loss {value:.4f} | lr 3.0e-04 | grad norm {value:.2f} | 412 ms",
    "step {step} | tokens/s {rank}{step} | memory 61.{rank} GiB | mfu 0.4{rank}",
    "INFO train.data: shard {step} loaded in {value:.1f} s, timeout 600",
    "relative error {value:.3e} is within the default tolerance",
    "INFO train.checkpoint: the next is due in {step} iterations",
]
HANDLED = [
    "Traceback (most recent call last):",
    '  File "/opt/train/data.py", line 9, in load',
    "    return decode(sample)",
    "OSError: sample {step} is damaged",
]
FAULT = "k.cu:9: gather: block: [3,0,0], thread: [5,0,0] Assertion `i < n` failed."


def labelled(rank: int, step: int, text: str) -> str:
    """With srun's label, PyTorch's, and a logger's time."""
    stamp = f"2026-12-03 10:{step // 6000 % 60:02}:{step // 100 % 60:02},{step % 1000:03}"
    return f"{rank:3}: [rank{rank}]: {stamp} {text}\n"


def chatter(lines: int, ranks: int, is_noisy: bool = False, seed: int = 1) -> bytes:
    """If it is noisy, a rank gets over an exception every 200 lines."""
    dice, text = random.Random(seed), []
    for step in range(lines):
        rank = dice.randrange(ranks)
        for form in HANDLED if is_noisy and step % 200 == 0 else [dice.choice(HEALTHY)]:
            text.append(labelled(rank, step, form.format(rank=rank, step=step, value=dice.random())))
    return "".join(text).encode()


def write_log(path: Path, mebibytes: int, block: bytes, fault: bytes = b"") -> None:
    """The fault is two thirds in."""
    with path.open("wb") as log:
        for end, last in (2 * (mebibytes << 20) // 3, fault), (mebibytes << 20, b""):
            while (room := end - log.tell()) > 0:
                log.write(block[: block.find(b"\n", room) + 1 or None])
            log.write(last)
