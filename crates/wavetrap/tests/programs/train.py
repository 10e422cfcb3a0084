"""Rank 2 never gets its batch, so the others wait in the reduction. Each has a data loader."""

import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def load_batch(loader: DataLoader) -> torch.Tensor:
    batch = next(iter(loader))
    os.write(1, f"ready {os.getpid()}\n".encode())
    if dist.get_rank() == 2:
        time.sleep(1000)  # stuck
    return batch


dist.init_process_group("gloo")
data = DataLoader(torch.ones(8), num_workers=1, persistent_workers=True)
dist.all_reduce(load_batch(data))
