"""The process that kernels run in off a Mac, and the memory that it shares with this one."""
