"""Threads in known places. The main one calls through C, and then sleeps with the GIL."""

import ctypes
import os
import threading
import time


def waits_for_work(started: threading.Event) -> None:
    started.set()
    time.sleep(1000)  # worker


def größe_大(_: int) -> int:
    libc = ctypes.PyDLL(None)
    os.write(1, f"ready {os.getpid()}\n".encode())
    return libc.sleep(1000)  # innermost


def batches():
    yield min([1], key=größe_大)  # generator


class Trainer:
    def __init__(self) -> None:
        for _ in batches():  # constructor
            pass


event = threading.Event()
threading.Thread(target=waits_for_work, args=(event,), daemon=True).start()
event.wait()
time.sleep(0.2)
Trainer()  # module
