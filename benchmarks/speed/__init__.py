"""Time fedlib beside plain transformers, stock Flower and pfl-research: `make bench`.

book/reference/performance.md gives the method. Only `worker` and the modules that
it calls import torch, so that the measuring process stays small.
"""
