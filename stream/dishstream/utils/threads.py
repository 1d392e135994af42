"""CPU count and interpreter settings."""

import gc
import os
import sys

_SWITCH_INTERVAL_SECONDS = 0.0002


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reduce_gc_frequency() -> None:
    """Batches allocate many short-lived objects and few cycles, so the default thresholds waste CPU."""
    gc.set_threshold(50_000, 20, 20)


def reduce_switch_interval() -> None:
    """Shorten the GIL switch interval: by default a thread can wait 5 ms after every native call."""
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
