"""Recordings of generated kernels, against their models in NumPy."""

import math

import numpy as np
import pytest
from random_kernels.kernel import Kernel, source
from random_kernels.model import X

import workbench as wb
from workbench.engines.listeners import Kind


@pytest.mark.parametrize("seed", [6, 7, 11, 17])
def test_a_group_does_what_the_model_does(seed):
    kernel = Kernel(seed)
    trace = wb.compile(source([kernel]))["generated"].debug(
        X,
        kernel.initial.copy(),
        kernel.initial.copy(),
        grid=kernel.grid,
        threadgroup=kernel.group,
        thread=math.prod(kernel.grid) // 2,
    )
    replay = trace._replay
    events, moments = replay.recording.events, replay.recording.moments
    assert trace.complete and Kind.STRAY not in events["kind"]
    for number, offset in set(events[events["kind"] == Kind.FORGET][["number", "offset"]].tolist()):
        assert (replay.type_of(number).name, offset) == ("uint3", 12)  # Only padding is not set.

    out = [item.name for item in replay.recording.objects].index("out")
    places, data, _ = replay._writes_to(out)
    got, want = kernel.initial.copy(), kernel.expected()
    got.view("u1")[places] = data
    own = np.unique(places // 4)
    if "atomic" not in kernel.body and not replay.recording.cut.any():
        np.testing.assert_array_equal(got[own], want[own])

    # There are no races, so a read finds what the picture of threadgroup memory shows.
    for index in range(replay.spans[0].start, replay.spans[-1].end):
        event, now = replay.event(index), int(moments[index])
        is_shared = replay.recording.objects[event.object].space == "threadgroup"
        if event.kind == Kind.READ and is_shared and now < replay.horizon:
            pictures = (replay._shared(event.object, moment) for moment in (now - 1, now))
            parts = [picture.part(event.offset, event.size).data.tolist() for picture in pictures]
            assert replay.data(index).tolist() in parts
