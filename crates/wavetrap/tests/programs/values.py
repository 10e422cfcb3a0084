"""Values of many kinds. It writes down their `repr`, and crashes, or with an argument waits."""

import collections
import dataclasses
import enum
import importlib.util
import os
import sys
import threading
import time

RANK = int(os.environ.get("RANK", "0"))
captured = 0
Span = collections.namedtuple("Span", "first last")


class Phase(enum.Enum):
    WARM = 1


@dataclasses.dataclass
class Options:
    rate: float
    layers: list


class Slotted:
    __slots__ = ("kept", "unset")
    shared = 9

    def __init__(self):
        self.kept = 4

    @property
    def derived(self):
        return 1


class Doubled(list):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)


def stop(*rest, wait):
    if wait:
        time.sleep(300)
    os.abort()


def fit(path, step):
    numbers = [0, -7, 2**31, -(10**50), 0.1, 1e22, 2.5e-7, float("inf"), 1 - 2j, True, None]
    texts = ("", "it's", "naïve\n", "λ", "🌊", b"\x00a\xff")
    nested = {"a": {1: (2,)}, (3, "x"): [], "gone": 0, None: {5}}
    del nested["gone"]
    cyclic = [1]
    cyclic.append(cyclic)
    span, phase, error = Span(1, 2), Phase.WARM, KeyError("k")
    options, opened = Options(0.5, [8]), Options(0.25, [])
    vars(opened)
    captured = 6
    with open("expected", "w", encoding="utf-8") as expected:
        for name, value in list(locals().items()):
            if name != "expected":
                print(name, "=", repr(value), file=expected)
    slotted, many = Slotted(), list(range(1000))
    doubled = Doubled([1])
    recent = collections.deque(range(200), 100)
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    if importlib.util.find_spec("numpy"):
        numpy = importlib.import_module("numpy")
        grid = numpy.arange(6, dtype="float32").reshape(2, 3)
        turned, scalar = grid.T, numpy.int16(-3)
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        batch = torch.arange(12).reshape(3, 4)[1:, ::2]
        loss = torch.tensor(float("nan"), dtype=torch.bfloat16)
        ghost, deep = torch.empty(8, 2048, device="meta"), torch.ones(1, 1, 1, 1, 1, 2)
        sparse, model = torch.eye(2).to_sparse(), torch.nn.Linear(3, 2)
        ragged = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    if len(sys.argv) > 1:
        threading.Thread(target=idle, args=(RANK,), daemon=True).start()
        print("ready", os.getpid(), flush=True)
    stop(lambda: captured + step, wait=len(sys.argv) > 1)
    later = 1
    return locals(), later


def idle(shard):
    time.sleep(300)


fit("/data/part-7.tar", 99 if RANK == 2 else 100)
