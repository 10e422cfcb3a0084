"""Each rank communicates in a second thread, and that of rank 1 never gets there."""

import threading
import time

from mpi4py import MPI


def exchange() -> None:
    while MPI.COMM_WORLD.rank == 1:
        time.sleep(1000)  # hang
    MPI.COMM_WORLD.Barrier()


thread = threading.Thread(target=exchange)
thread.start()
thread.join()
