"""Training from the `examples` log: deduplication, anchors, the gate and the part trainers."""
