"""A job for torchrun, in which rank 2 goes wrong in the fourth step, in the way that the argument names."""

import os
import sys
import time

import torch
import torch.distributed as dist

FAULT = sys.argv[1]


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 100000

    def __getitem__(self, index):
        if FAULT == "loader" and dist.get_rank() == 2 and index == 3:
            time.sleep(1000)  # stuck
        return torch.ones(4)


def load_batch(batches):
    return next(batches)  # loads


def report_metrics(batch):
    dist.broadcast(batch, src=0)  # other collective


def train():
    batches = iter(torch.utils.data.DataLoader(Rows(), num_workers=1))
    for step in range(100000):
        is_guilty = dist.get_rank() == 2 and step == 3
        if step == 3:
            print("ready", dist.get_rank(), os.getpid(), flush=True)
        if FAULT == "slow" and dist.get_rank() == 2:
            time.sleep(1.5)
        batch = load_batch(batches)
        if is_guilty and FAULT == "killed":
            time.sleep(1000)
        if is_guilty and FAULT == "different":
            report_metrics(batch)
        if is_guilty and FAULT == "skipped":
            break
        dist.all_reduce(batch)  # reduces
    dist.barrier()  # after the loop


dist.init_process_group("gloo")
train()
