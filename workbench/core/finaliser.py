"""Clean-up at an object's end that cannot swallow an interrupt."""

import _thread
import operator
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any


class Finaliser:
    """Makes ``calls`` once, in order, when the last reference to it goes.

    Python raises `KeyboardInterrupt` in whichever Python code runs next, and drops what a
    finaliser raises. So no Python code may run here: give it functions written in C, with their
    arguments bound by `functools.partial`. The package has no other ``__del__``.
    """

    __slots__ = ("__del__",)

    def __init__(self, *calls: Callable[[], object]) -> None:
        self.__del__: Callable[[], object] = partial(deque, map(operator.call, calls), 0)


def _interrupt_again(earlier_hook: Callable[[Any], object], dropped: Any) -> None:
    """Threads, subprocesses and DLPack's capsules have finalisers in Python that we cannot mend."""
    if dropped.exc_type is KeyboardInterrupt:
        _as_this_frame_ends = Finaliser(_thread.interrupt_main)  # Or it would be raised in here.
    else:
        earlier_hook(dropped)


sys.unraisablehook = partial(_interrupt_again, sys.unraisablehook)
