import numpy as np
import pytest

import workbench as wb
from workbench.tools.check.second_opinion import disagreement

FILE = """struct Particle { float speed[2]; int age; };
kernel void k(device Particle* p, uint i [[thread_position_in_grid]]) {
  p[i] = {{0.5f * i, 3}, int(i)};
}"""
PARTICLE = np.dtype([("speed", "f4", 2), ("age", "i4")])


@pytest.mark.parametrize("holder", [np.asarray, wb.Buffer])
def test_structs_are_compared_member_by_member(holder):
    particles = np.zeros(8, PARTICLE)
    report = wb.compile(FILE).k.check(holder(particles), grid=8)
    particles["speed"] = np.nextafter(np.float32([[i / 2, 3] for i in range(8)]), np.float32(9))
    particles["age"] = range(8)
    assert disagreement(report, {"p": holder(particles)}) == ""
    particles["age"][5] = 6
    assert "p.age[5] is 6, not 5" in disagreement(report, {"p": holder(particles)})
