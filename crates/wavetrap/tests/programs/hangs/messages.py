"""Four ranks that hang in the way that the argument names."""

import sys

from mpi4py import MPI

world, way = MPI.COMM_WORLD, sys.argv[1]
if way == "receives" and world.rank > 1:
    world.recv(source=5 - world.rank, tag=6)  # receives
if way == "wrong_tag" and world.rank == 1:
    world.Send(bytearray(4), dest=0, tag=3)  # wrong_tag
if way == "wrong_tag" and world.rank == 0:
    world.Irecv(bytearray(4), source=1, tag=4).Wait()  # wanted_tag
world.Barrier()
