"""ranks.py SIZE FIRST ROLE...: starts a rank for each role, numbered from FIRST, and says when all have begun."""

import multiprocessing
import os
import subprocess
import sys
import time

from torch.distributed import distributed_c10d as dist


def reduce():
    dist.all_reduce()


def synchronize():
    dist.barrier()


def read_row():
    time.sleep(1000)


def load_batch():
    worker = multiprocessing.get_context("fork").Process(target=read_row)
    worker.start()
    worker.join()


def validate():
    while True:
        sum(range(1000))


def download():
    while True:
        time.sleep(0.01)


def die():
    if os.fork():
        os._exit(1)
    time.sleep(1000)


def launch(size, first, *roles):
    ranks = [subprocess.Popen([sys.executable, __file__, role], stdout=subprocess.PIPE,
                              env={**os.environ, "WORLD_SIZE": size, "RANK": str(int(first) + i)}) for i, role in enumerate(roles)]
    for rank in ranks:
        rank.stdout.readline()
    print("ready", *(rank.pid for rank in ranks), flush=True)
    time.sleep(1000)


if "RANK" in os.environ:
    print(flush=True)
    globals()[sys.argv[1]]()
else:
    launch(*sys.argv[1:])
