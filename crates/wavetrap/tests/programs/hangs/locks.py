"""Two threads that take two locks in opposite orders."""

import threading

index_lock, cache_lock, holding = threading.Lock(), threading.Lock(), threading.Barrier(2)


def compact():
    with cache_lock:
        holding.wait()
        with index_lock:
            pass


threading.Thread(target=compact, name="janitor").start()
with index_lock:
    print("ready", flush=True)
    holding.wait()
    with cache_lock:  # wanted
        pass
