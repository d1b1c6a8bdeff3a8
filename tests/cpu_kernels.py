"""Short ways to run a body on the CPU engine."""

import numpy as np

import workbench as wb

PRELUDE = """
uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup)
"""


def body(source, **settings):
    """A kernel from ``x`` to ``out``."""
    kernel = wb.kernel(PRELUDE + source, inputs=["x"], outputs=["out"], name="k", **settings)
    return kernel.with_options(device="cpu", timeout=60)


def run(source, x, header="", atomic=False, **options):
    return np.array(body(source, header=header, atomic=atomic)(x, **options))


def engine():
    return wb.engines.engine_for("cpu")


def works():
    """Whether a launch gives the right result, as it must after any fault."""
    return run("out[i] = x[i] + 1;", np.arange(8, dtype=np.int32)).tolist() == [*range(1, 9)]
