import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from workbench.core import cache


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "a cache"))


def test_an_entry_is_built_once_in_a_private_folder():
    assert [cache.text("key", lambda n=n: f"é{n}") for n in range(2)] == ["é0", "é0"]
    assert stat.S_IMODE(cache.folder().stat().st_mode) == 0o700


@pytest.mark.parametrize("damage", [b"", b"rigth", None])
@pytest.mark.parametrize("name", ["key.txt", "key.txt.sum"])
def test_a_damaged_entry_is_built_again(name, damage):
    cache.text("key", lambda: "right")
    path = cache.folder() / name
    path.unlink() if damage is None else path.write_bytes(damage)
    assert cache.text("key", lambda: "again") == "again"


def test_builders_may_race_or_fail():
    with ThreadPoolExecutor(8) as pool:
        texts = set(pool.map(lambda _: cache.text("key", lambda: "x" * 100_000), range(32)))
    assert texts == {"x" * 100_000}
    with pytest.raises(ZeroDivisionError):
        cache.text("other", lambda: str(1 / 0))
    assert sorted(path.name for path in cache.folder().iterdir()) == [
        *("key.txt", "key.txt.sum", "pruned")
    ]


def test_only_idle_entries_are_pruned(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5)
    for key in ("old", "new", "newer"):
        cache.text(key, lambda: "four")
    for name in ("old.txt.sum", "pruned"):
        os.utime(cache.folder() / name, (0, 0))
    cache._prune(cache.folder())
    assert {path.stem for path in cache.folder().glob("*.txt")} == {"new", "newer"}


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "file"))
    assert cache.text("key", lambda: "kept") == "kept"
