"""Rank 2 raises, while the others wait for it."""

from mpi4py import MPI


def load_batch(rank: int) -> int:
    if rank == 2:
        raise ValueError("no such shard")  # exception
    return rank


MPI.COMM_WORLD.barrier()
MPI.COMM_WORLD.allreduce(load_batch(MPI.COMM_WORLD.rank))
