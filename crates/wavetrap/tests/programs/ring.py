"""Rank 1 never gets its batch, so the others wait in the reduction."""

import os
import time

from mpi4py import MPI


def load_batch(rank: int) -> int:
    if rank == 1:
        time.sleep(1000)  # stuck
    return rank


def main() -> None:
    os.write(1, f"ready {os.getpid()}\n".encode())
    MPI.COMM_WORLD.allreduce(load_batch(MPI.COMM_WORLD.rank))


main()
