"""Configuration for all peers: the Kafka address, and the garbage collector settings of our workers."""

import gc
import os

BROKER = os.environ.get("DISHSTREAM_KAFKA", "")
PREFIX = os.environ.get("DISHSTREAM_PREFIX", "")


def configure_gc() -> None:
    gc.set_threshold(50_000, 20, 20)
    gc.freeze()
