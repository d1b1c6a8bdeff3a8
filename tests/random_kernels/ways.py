"""Makes the CPU engine take a given way of running a group. Nothing else here knows its insides."""

import math
import warnings
from contextlib import contextmanager
from unittest import mock

from workbench.engines import engine_for
from workbench.engines.cpu import program

PLAIN, LOOPS, FIBERS = "plain loop", "loops pass", "fibers"


@contextmanager
def forced(loops):
    """Whether launches try the loops pass. Gives a list of the ways that they really took."""
    taken, library = [], program.Program.library

    def watched(*args, **options):
        path = library(*args, **options)
        code = path.read_bytes()
        taken.append(LOOPS if b"wb.regions" in code else PLAIN if b"__wb_group" in code else FIBERS)
        return path

    with (
        mock.patch.object(engine_for("cpu"), "_recent", {}),
        mock.patch.object(program, "LOOPS_THREADS", 0 if loops else math.inf),
        mock.patch.object(program, "LOOPS_SECONDS", math.inf),
        mock.patch.object(program.Program, "library", watched),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "the CPU engine runs this kernel a slower way")
        yield taken
