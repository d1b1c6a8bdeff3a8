import collections
import dataclasses
import functools
import sys
import weakref

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import workbench as wb
from workbench.monitor import reach


@pytest.fixture(autouse=True)
def no_stored_error(monkeypatch):
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        monkeypatch.delattr(sys, name, raising=False)


def sizes(**namespace):
    return {holder.name: holder.nbytes for holder in wb.holders(namespace)}


def block(nbytes):
    return mx.zeros(nbytes, mx.uint8)


def test_largest_first_and_only_those_that_hold(monkeypatch):
    # What other tests left alive in this process would show as a remainder.
    monkeypatch.setattr("workbench.monitor.holders.pools", list)
    found = wb.holders({"small": block(10), "text": "abc", "large": mx.zeros((3, 5)), "mx": mx})
    assert [(h.name, h.nbytes, h.description) for h in found] == [
        ("large", 60, "float32 [3, 5]"),
        ("small", 10, "uint8 [10]"),
    ]
    assert "Sizes are logical" in str(found)
    assert str(wb.holders({})) == "Nothing holds an array."


def test_containers_and_objects():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        value: object

    def closure(x):
        return lambda: x

    def generator(x):
        yield x

    objects = np.empty(1, object)
    objects[0] = block(9)
    assert sizes(
        nested={"a": [block(1), (block(2),)]},
        queue=collections.deque([block(4)]),
        slotted=Slotted(block(5)),
        closure=closure(block(6)),
        partial=functools.partial(print, block(7)),
        generator=generator(block(8)),
        objects=objects,
        view=np.array(block(10), copy=False)[2:],
        model=nn.Linear(3, 2),
        copy=np.zeros(5),
        weak=weakref.ref(kept := block(11)),
    ) == {
        **{"nested": 3, "queue": 4, "slotted": 5, "closure": 6, "partial": 7, "generator": 8},
        **{"objects": 9, "view": 10, "model": (6 + 2) * 4},
    }
    assert kept.size == 11


def test_buffers_hold_until_closed():
    buffer = wb.Buffer.zeros(1024, mx.float32)
    assert sizes(buffer=buffer, inside=[buffer]) == {"buffer": 4096, "inside": 4096}
    buffer.close()
    assert sizes(buffer=buffer) == {}


def test_an_array_counts_once_for_each_holder():
    x = block(100)
    twice, alone = wb.holders({"x": x, "twice": [x, x, block(1)]})
    assert (twice.nbytes, twice.count, twice.shared) == (101, 2, 100)
    assert (alone.nbytes, alone.shared) == (100, 100)


def test_a_function_does_not_hold_its_globals():
    namespace = {"x": block(8)}
    exec("def f(): return x", namespace)
    assert [holder.name for holder in wb.holders(namespace)] == ["x"]


def test_nothing_is_evaluated():
    before, lazy = mx.get_active_memory(), mx.ones((1 << 15, 1 << 15)) + 1
    assert sizes(lazy=lazy) == {"lazy": 4 << 30}
    assert mx.get_active_memory() - before < 1 << 20


def test_none_of_an_objects_code_runs():
    def fail(*_):
        raise AssertionError("called")

    class Meta(type):
        __getattr__ = __eq__ = __hash__ = fail

    class Touchy(list, metaclass=Meta):
        __getattribute__ = __iter__ = __len__ = __repr__ = __eq__ = __bool__ = fail
        __class__ = property(fail)

    assert sizes(touchy=Touchy([block(3)])) == {"touchy": 3}


def test_cycles_depth_and_huge_lists():
    cycle = [block(1)]
    cycle.append(cycle)
    deep = block(2)
    for _ in range(20_000):
        deep = [deep]
    huge = [0.5] * 1_000_000 + [block(3)]
    assert sizes(cycle=cycle, deep=deep, huge=huge) == {"cycle": 1, "deep": 2, "huge": 3}


def test_a_search_that_gives_up_says_so_and_spares_the_others(monkeypatch):
    monkeypatch.setattr(reach, "MAX_OBJECTS", 100)
    monkeypatch.setattr(reach, "MIN_OBJECTS", 10)
    found = wb.holders({"many": [*([n] for n in range(500)), block(5)], "next": [[block(3)]]})
    assert [(h.name, h.nbytes, h.complete) for h in found] == [
        ("many", 5, False),
        ("next", 3, True),
    ]


def test_the_result_keeps_no_array_alive():
    namespace = {"x": block(8)}
    alive, found = weakref.ref(namespace["x"]), wb.holders(namespace)
    del namespace["x"]
    assert alive() is None and len(found) == 1


def test_the_default_is_the_callers_globals():
    assert [h.name for h in eval("wb.holders()", {"wb": wb, "mine": block(1)})] == ["mine"]


def test_a_namespace_must_be_a_dict():
    with pytest.raises(wb.WorkbenchError, match=r"such as globals\(\), not list"):
        wb.holders([])
