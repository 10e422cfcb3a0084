"""Three ranks on gloo that hang in the way that the argument names."""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist

way = sys.argv[1]
dist.init_process_group("gloo")
group, rank = dist.new_group(), dist.get_rank()
stats_lock, file_lock, holding = threading.Lock(), threading.Lock(), threading.Barrier(2)


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if way == "loader" and rank == 1 and index == 2:
            os.read(os.pipe()[0], 1)  # loader
        return torch.ones(3)


def save():
    with file_lock:
        holding.wait()
        with stats_lock:
            pass


def tangle():
    threading.Thread(target=save, name="saver", daemon=True).start()
    with stats_lock:
        holding.wait()
        with file_lock:  # locks
            pass


def reduce(tensor):
    dist.all_reduce(tensor, group=group)  # reduce


for step, batch in enumerate(torch.utils.data.DataLoader(Shards(), num_workers=int(way == "loader"))):  # batch
    print("step", step, flush=True)
    is_odd = rank == 1 and step == 2
    if is_odd and way == "locks":
        tangle()
    if is_odd and way == "asleep":
        time.sleep(900)  # asleep
    if is_odd and way == "calls":
        dist.broadcast(batch, 0, group=group)  # calls
    if not (is_odd and way == "skips"):
        reduce(batch)
dist.barrier(group=group)  # barrier
