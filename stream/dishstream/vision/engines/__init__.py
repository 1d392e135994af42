"""Inference engines that run a backbone: fp32, int8 and CUDA."""
