"""Process-wide performance settings for training."""

import ctypes
import platform

import numpy as np
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def prepare_process(threads: int) -> None:
    """Configure floating-point handling, torch's thread count and the allocator. Call before any thread starts."""
    # Denormals in a saturated network are very slow on a CPU. Only threads that start later inherit this flag.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    np.seterr(all="ignore")  # overflow is expected in a diverging run
    if platform.libc_ver()[0] == "glibc":
        # By default, glibc maps and unmaps each large tensor. The page faults take a third of a ResNet update's time.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
