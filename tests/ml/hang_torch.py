"""hang_torch.py NAME: a PyTorch job that hangs, or idles. A test finds a line by the comment at its end."""

import os
import sys
import threading
import time

import torch
import torch.distributed
import torch.multiprocessing

cache_lock = threading.Lock()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        with cache_lock:  # waits in the worker
            return torch.ones(4)


def heartbeat():
    while True:
        time.sleep(0.05)


def refresh_cache():
    with cache_lock:
        time.sleep(float(os.environ.get("REFRESH_SECONDS", 1000)))  # holds at the fork


def lock_at_fork():
    for function in (heartbeat, refresh_cache):
        threading.Thread(target=function, daemon=True).start()
    time.sleep(0.1)
    print("ready", flush=True)
    list(torch.utils.data.DataLoader(Samples(), num_workers=2))


def persistent_workers():
    loader = torch.utils.data.DataLoader(Samples(), num_workers=2, persistent_workers=True)
    list(loader)
    print("ready", flush=True)
    threading.Event().wait()


def rank_main(rank):
    torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("meeting"), rank=rank, world_size=2)
    if rank == 0:
        print("ready", flush=True)
        torch.distributed.all_reduce(torch.ones(4))  # reduces alone
    torch.distributed.recv(torch.ones(4), 0)  # has skipped it


def skipped_collective():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(rank_main, nprocs=2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
