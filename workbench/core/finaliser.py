"""Clean-up at an object's end that cannot swallow an interrupt."""

import operator
from collections import deque
from collections.abc import Callable
from functools import partial


class Finaliser:
    """Makes ``calls`` once, in order, when the last reference to it goes.

    Python raises `KeyboardInterrupt` in whichever Python code runs next, and drops what a
    finaliser raises. So no Python code may run here: give it functions written in C, with their
    arguments bound by `functools.partial`. The package has no other ``__del__``.
    """

    __slots__ = ("__del__",)

    def __init__(self, *calls: Callable[[], object]) -> None:
        self.__del__: Callable[[], object] = partial(deque, map(operator.call, calls), 0)
