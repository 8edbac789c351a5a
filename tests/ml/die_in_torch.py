"""Imports PyTorch, and then dies in the way that its argument names."""

import ctypes
import sys

import torch  # imports torch


def thread():
    import dying_extension
    dying_extension.start_prefetching(lambda shard: {}[f"shard-{shard}"])


def assertion():
    import dying_extension
    dying_extension.project(3)  # projects


def openmp():
    torch.ones(1000, 1000).exp().sum()
    ctypes.CDLL("./libsecond.so").second()  # starts the second


def warm_up():
    return torch.ones(50_000_000)


def fault():
    kept = warm_up()
    ctypes.string_at(8)  # faults
    return kept


globals()[sys.argv[1]]()  # chooses
