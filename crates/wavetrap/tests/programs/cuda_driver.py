"""Stands in for a hung CUDA process: it makes the trigger pipe, and answers it with a dump."""

import os
import shutil
import socket
import sys
import time


def expanded(variable: str) -> str:
    name = os.environ[variable].replace("%h", socket.gethostname())
    return name.replace("%p", str(os.getpid())).replace("%t", "1")


os.mkfifo(expanded("CUDA_COREDUMP_PIPE"))
os.read(os.open(expanded("CUDA_COREDUMP_PIPE"), os.O_RDWR), 1)
shutil.copy(sys.argv[1], expanded("CUDA_COREDUMP_FILE"))
time.sleep(1000)
