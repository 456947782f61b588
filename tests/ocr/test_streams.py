"""Order, read-ahead, errors and threads."""

import itertools
import multiprocessing
import pickle
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lite_core as lite
from lite_core.backend import raise_if_cancelled
from lite_ocr.engine import Engine
from tests.ocr import toys

WORDS = ["a", "bc", "cab", "abca", "b", "ca", "bab"]


@pytest.mark.parametrize("streams", [1, 3])
def test_pages_of_many_sizes_come_in_order(open_toy, streams):
    ocr = open_toy(streams=streams)
    ocr.warm_up()
    pages = [toys.page(word, "c", size=(130 + 9 * i, 70 + i)) for i, word in enumerate(WORDS * 3)]
    assert toys.texts(ocr.stream(pages)) == [f"{word}\nc" for word in WORDS * 3]


def test_each_stream_has_one_context_of_its_own(open_toy):
    (ocr := open_toy(streams=2)).warm_up()
    first, second = ({e._join.context, *(p.context for p in e._det._steps + e._rec._steps)} for e in ocr._batcher._idle)
    assert len(first) == len(second) == 1 and first != second


def test_boxes_are_in_the_pages_own_pixels(toy):
    [line] = toy.read(toys.page("abc", size=(160, 160)).resize((640, 640))).lines
    assert np.abs(np.array(line.box) - [(64, 64), (352, 64), (352, 112), (64, 112)]).max() <= 4


def test_an_endless_source_is_read_only_a_little_ahead_and_nothing_is_kept(toy):
    taken = itertools.count()
    pages = toy.stream((toys.page("a") for _ in taken), keep_images=True)
    images = [weakref.ref(next(pages).image) for _ in range(20)]
    pages.close()
    assert next(taken) <= 28 and not any(image() is not None for image in images[:12])


def test_a_source_may_reuse_its_array(toy):
    def frames(buffer):
        for word in WORDS:
            buffer[:] = toys.page(word)
            yield buffer

    assert toys.texts(toy.stream(frames(np.empty((96, 160, 3), np.uint8)))) == WORDS


def test_an_error_comes_in_its_turn(toy, tmp_path):
    pages = toy.stream([toys.page("a"), tmp_path / "absent.png", toys.page("b")])
    assert next(pages).text == "a"
    with pytest.raises(lite.InputError, match=r"absent\.png: No such file"):
        next(pages)


def test_the_pages_before_a_failure_of_the_source_are_not_lost(toy):
    read = []
    with pytest.raises(KeyError):
        read += toy.stream(map(toys.page, ["a", "b", "x"]))
    assert toys.texts(read) == ["a", "b"]


@pytest.fixture
def endless_page(monkeypatch):
    """A page that is read until its batch is cancelled, with events for the start and the end of that."""
    started, stopped, read = threading.Event(), threading.Event(), Engine.read

    def reading(engine, rasters):
        if len(rasters[0].pixels) != 50:
            return read(engine, rasters)
        started.set()
        try:
            for _ in range(6000):
                raise_if_cancelled()
                time.sleep(0.005)
        except lite.CancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(Engine, "read", reading)
    return toys.page(size=(50, 50)), started, stopped


def in_scope(scope, work):
    with scope:
        return work()


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_cancel_scope_stops_a_page_that_has_begun(toy, endless_page, is_stream):
    (page, started, stopped), scope = endless_page, lite.CancelScope()
    work = (lambda: list(toy.stream(page, on_error=pytest.fail))) if is_stream else lambda: toy.read(page)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(in_scope, scope, work)
        assert started.wait(30)
        scope.cancel()
        assert isinstance(future.exception(), lite.CancelledError) and stopped.wait(30)
    assert toy.read(toys.page("ab")).text == "ab"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_page_can_read(toy, endless_page):
    (page, started, _), scope = endless_page, lite.CancelScope()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(toy.read(toys.page("ab")).text != "ab"), daemon=True
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(in_scope, scope, lambda: toy.read(page))
        assert started.wait(30)
        child.start()
        scope.cancel()
    child.join(30)
    assert child.exitcode == 0


def test_a_pickle_keeps_the_settings(toy):
    page = toys.page("abc", "b")
    assert pickle.loads(pickle.dumps(toy)).read(page) == toy.read(page)


def test_threads_share_batches_and_only_the_page_at_fault_fails(open_toy, monkeypatch):
    ocr, sizes, read = open_toy(), [], Engine.read
    all_wait = threading.Semaphore(0)
    submit = ocr._batcher.submit
    monkeypatch.setattr(ocr._batcher, "submit", lambda raster: [submit(raster), all_wait.release()][0])

    def reading(engine, rasters):
        for _ in range(0 if sizes else 4):
            assert all_wait.acquire(timeout=60)
        sizes.append(len(rasters))
        if any(len(raster.pixels) == 50 for raster in rasters):
            raise lite.LimitError("no room")
        return read(engine, rasters)

    monkeypatch.setattr(Engine, "read", reading)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(ocr.read, page) for page in (*map(toys.page, WORDS[:3]), toys.page(size=(50, 50)))]
    assert [future.result().text for future in futures[:3]] == WORDS[:3] and max(sizes) > 1
    assert str(futures[3].exception()) == "no room"
