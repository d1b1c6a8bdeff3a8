"""Textures and samplers, through the calls that go to Metal's API."""

import numpy as np
import pytest

import workbench as wb
from workbench.cli import selftest
from workbench.cli.selftest.textures import library

CASES = "sample/2d_array", "sample/3d", "constexpr", "kinds", "formats/uint", "conversions"


@pytest.mark.parametrize("name", CASES)
def test_the_selftest_of_textures(mac, name):
    (case,) = selftest.cases([f"textures/{name}"])
    assert [str(check) for check in case.run("metal") if check.problem] == []


def test_a_check_runs_on_a_copy_of_metals_texture(mac):
    out, values = wb.Texture.zeros(8, np.uint8), np.full(8, 0.2, np.float32)
    report = library("metal").store.check(values, out, grid=8)
    assert report.ok and report.results["out"].tolist() == [51] * 8
    assert str(out.device) == "metal" and not np.asarray(out).any()
