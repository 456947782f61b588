import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lite_core.toolkit.disk_cache import DiskCache


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_CACHE_DIR", str(tmp_path / "cache"))


def test_a_value_outlives_the_cache_object():
    DiskCache("k").put("key", b"value")
    assert DiskCache("k").get("key") == b"value"
    assert DiskCache("k").get("other") is None


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b + b"\0"])
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(damage):
    cache = DiskCache("k")
    cache.put("key", b"value")
    [entry] = cache.folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"value")
    assert cache.get("key") == b"value"


def test_readers_see_one_writers_value_whole():
    values = [bytes([i]) * 200_000 for i in range(4)]

    def write_and_read(value):
        cache = DiskCache("k")
        return [cache.put("key", value) or cache.get("key") for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert all(seen in values for run in pool.map(write_and_read, values) for seen in run)


def test_what_a_killed_writer_left_is_never_read_and_goes_in_time(monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    cache = DiskCache("k")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", die)
        cache.put("key", b"value")
    assert cache.get("key") is None
    [draft] = cache.folder.iterdir()
    os.utime(draft, (0, 0))
    DiskCache("k").put("key", b"value")
    assert not draft.exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_keeps_what_it_has(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    cache = DiskCache("k")
    cache.put("old", b"kept")
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    cache.put("new", b"lost")
    assert (cache.get("old"), cache.get("new")) == (b"kept", None)
    assert len(list(cache.folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made_is_a_miss(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    cache = DiskCache("k")
    cache.put("key", b"value")
    assert cache.get("key") is None


def test_the_least_recently_used_entries_go_at_the_cap():
    cache = DiskCache("k", most_bytes=3500)
    for key in "abc":
        cache.put(key, bytes(1000))
    for entry in cache.folder.iterdir():
        os.utime(entry, (1, 1))
    cache.get("a"), cache.get("c")
    cache.put("d", bytes(1000))
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have folders of their own")
def test_the_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    for variable, root in [("LITE_CACHE_DIR", "cache"), ("XDG_CACHE_HOME", "xdg/lite"), ("HOME", ".cache/lite")]:
        assert DiskCache("k").folder == tmp_path / root / "k"
        monkeypatch.delenv(variable)
