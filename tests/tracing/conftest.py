import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    path = tmp_path / "my captures"
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(path))
    return path
