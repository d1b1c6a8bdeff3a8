"""Copies large arrays at the speed of memory, which takes several cores and huge pages."""

import ctypes
import math
import mmap
import os
import threading

import mlx.core as mx
import numpy as np

from workbench.core.forks import is_forked

LARGE = 16 << 20
_MOST_THREADS = 8


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """They have one shape, and do not overlap."""
    if target.nbytes < LARGE or not (target.flags.c_contiguous and source.flags.c_contiguous):
        target[...] = source
        return
    count = min(cores(), _MOST_THREADS)
    targets, sources = (np.array_split(np.ravel(each), count) for each in (target, source))
    first, *rest = zip(targets, sources, strict=True)
    helpers = [threading.Thread(target=np.copyto, args=pair) for pair in rest]
    for helper in helpers:
        helper.start()
    np.copyto(*first)
    for helper in helpers:
        helper.join()


def start_array(shape: tuple[int, ...], dtype: mx.Dtype) -> mx.array | None:
    """An array to copy a result's bits to, which MLX makes meanwhile. None if that would not pay.

    Small pages take several times as long to get as to fill, and MLX does not ask for huge ones.
    Nor does it tell where an array is before it is filled. But `malloc` gives it the place that
    was freed last, and advice on any other place does no harm.
    """
    nbytes = math.prod(shape) * dtype.size
    if nbytes < LARGE or not hasattr(mmap, "MADV_HUGEPAGE") or is_forked():
        return None
    array = mx.zeros(shape, mx.uint16 if dtype == mx.bfloat16 else dtype, stream=mx.cpu)
    place = np.empty(nbytes, np.uint8).ctypes.data & -mmap.PAGESIZE
    try:
        mx.async_eval(array)
    except ValueError:  # Inside a gradient's rule.
        return None
    ctypes.CDLL(None).madvise(ctypes.c_void_p(place), ctypes.c_size_t(nbytes), mmap.MADV_HUGEPAGE)
    return array
