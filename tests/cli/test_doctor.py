import re
import sys
from importlib import metadata

import pytest

import workbench as wb
from workbench import cli
from workbench.cli import doctor


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda: (cli.main(["doctor"]), capsys.readouterr().out)


def test_a_sound_set_up(examine, tmp_path):
    status, said = examine()
    assert status == 0 and said.endswith("All is well.\n"), said
    for device in wb.devices():
        assert re.search(rf"^ok +{device} .*compiled and ran both kernel forms$", said, re.M)
    assert not any(tmp_path.iterdir())


def test_a_wrong_answer_is_a_failure(examine, tmp_path, monkeypatch):
    wrong = tmp_path / "wrong.metal"
    wrong.write_text(doctor._PROBES.read_text().replace("63 - t", "t"))
    monkeypatch.setattr(doctor, "_PROBES", wrong)
    status, said = examine()
    assert status == 1 and re.search(r"FAIL +cpu .*a kernel gave a wrong answer: 64 of 128", said)


def test_each_bad_setting_is_named_with_its_cure(examine, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_DEVICE", "gpu")
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(tmp_path / "file" / "captures"))
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda _: [tmp_path])
    status, said = examine()
    assert status == 1
    assert "Change or unset WORKBENCH_DEVICE." in said and "Set WORKBENCH_CAPTURES" in said
    assert "lacks the extension metal-workbench" in said and said.endswith("6 to fix.\n")


def test_without_mlx_it_still_reports(examine, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    status, said = examine()
    assert status == 1 and "FAIL  MLX" in said and "pip install" in said and "JupyterLab" in said


def test_a_warm_cache_does_not_hide_a_broken_compiler(examine, monkeypatch):
    def broken(*_, **__):
        raise wb.CompileError("the compiler is broken")

    assert examine()[0] == 0
    monkeypatch.setattr("workbench.engines.cpu.llvm.build.assemble", broken)
    status, said = examine()
    assert status == 1 and re.search(r"FAIL +cpu .*the compiler is broken", said)


def test_it_notes_widgets_that_are_too_old_for_jupyterlab(examine, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "7.7.1" if name == "ipywidgets" else version(name)
    )
    status, said = examine()
    assert status == 0 and "note  ipywidgets" in said
