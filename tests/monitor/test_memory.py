import gc

import mlx.core as mx
import pytest
from fake_card import card  # noqa: F401

import workbench as wb
from workbench.core import cache_limit
from workbench.monitor import memory

MB = 1 << 20


def filled(nbytes):
    array = mx.ones(nbytes, mx.uint8)
    mx.eval(array)
    mx.synchronize()
    return array


@pytest.fixture(autouse=True)
def clean():
    gc.collect()
    limit = mx.set_cache_limit(1 << 30)
    memory.clear_cache()
    memory.reset_peak()
    yield
    mx.set_cache_limit(limit)
    mx.clear_cache()


def test_freed_arrays_move_from_active_to_cache_until_it_is_cleared():
    before = wb.memory()
    array = filled(64 * MB)
    held = wb.memory()
    del array
    freed = wb.memory()
    memory.clear_cache()
    assert held.active - before.active == pytest.approx(64 * MB, abs=MB)
    assert freed.active == pytest.approx(before.active, abs=MB)
    assert freed.cache >= 64 * MB
    assert freed.peak >= held.active
    assert wb.memory().cache == 0
    assert held.active < min(held.limit, held.total)


def test_buffers_count_in_active_and_peak():
    before = wb.memory()
    with wb.Buffer.zeros(32 * MB, mx.uint8):
        held = wb.memory()
    after = wb.memory()
    assert held.active - before.active == pytest.approx(32 * MB, abs=MB)
    assert held.buffers - before.buffers == pytest.approx(32 * MB, abs=MB)
    assert after.active == pytest.approx(before.active, abs=MB)
    assert after.peak >= held.active


def test_the_peak_follows_a_reset_made_through_mlx():
    with wb.Buffer.zeros(32 * MB, mx.uint8, device="cpu"):
        filled(MB)
        high = wb.memory("cpu").peak
    mx.reset_peak_memory()
    assert wb.memory("cpu").peak <= high - 32 * MB


def test_limits_are_read_without_being_changed(monkeypatch):
    limit = mx.set_memory_limit(123 * MB)
    try:
        assert wb.memory("cpu").limit == 123 * MB
        monkeypatch.delattr(mx, "get_memory_limit", raising=False)
        assert wb.memory("cpu").limit == 123 * MB
    finally:
        assert mx.set_memory_limit(limit) == 123 * MB
    assert cache_limit.read() == cache_limit.read() == 1 << 30


def test_a_card_with_its_own_memory_is_a_pool_apart(card):  # noqa: F811
    card.held = card.held._replace(buffers=5000 * MB, cache=7 * MB)
    own, host, both = wb.memory("cuda"), wb.memory("cpu"), wb.memory()
    assert (own.active, own.cache, own.total) == (5000 * MB, 7 * MB, 80 << 30)
    assert host.buffers < 5000 * MB
    assert (both.active, both.total) == (host.active + own.active, host.total + own.total)
    assert [pool.where for pool in memory.pools()] == ["host", "cuda:0"]
    memory.clear_cache()
    assert wb.memory("cuda").cache == 0


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("512 MiB", 512 * MB),
        (" 1.5gib ", 1536 * MB),
        ("1,5 GiB", 1536 * MB),
        ("2 GB", 2 * 10**9),
        ("4G", 4 * 10**9),
        ("100 bytes", 100),
        ("0", 0),
    ],
)
def test_sizes(text, nbytes):
    assert memory.parse_size(text) == nbytes


@pytest.mark.parametrize("text", ["", "8", "-1 GB", "lots", "1,500 MB", "nan GB", "9" * 400 + "GB"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(wb.WorkbenchError, match="Write a number and a unit, such as 4 GiB"):
        memory.parse_size(text)
