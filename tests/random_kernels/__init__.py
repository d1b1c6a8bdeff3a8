"""Seeded kernels that are free of races, each with a model in NumPy that owes nothing to clang.

Every piece of a kernel is a pair: its Metal text, and a function that does the same to all the
threads of the grid at once, under a mask. `python -m random_kernels --help` tells of campaigns.
"""
