"""Time `lite_ocr` from file to text with PP-OCRv4, and compare it with RapidOCR 3.10 on ONNX Runtime.

python -m benchmarks.ocr [PART ...] [--target cuda --precision float16] [--threads N] [--pages N]

| part | measures | pages by default |
| --- | --- | --- |
| stream | pages a second, and where each thread's time goes | 2,000 on a GPU, else 16 |
| page | one page alone, with a timeline of its stages | 50 on a GPU, else 5 |
| gil | a page's CPU time outside the calls that release the GIL | 200 on a GPU, else 4 |
| image | what a NumPy image adds to a call of det at 640 x 640, through `lite.Image` | 200 on a GPU, else 5 |
| peer | the time of both engines on the same pages, in turns | 5 |
| errors | the character error rate of both | 200 |
| memory | the resident memory as tiny pages go by | 5,000 |
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np

import lite_core as lite
import lite_ocr
from benchmarks import ocr_pages
from benchmarks.turns import print_table
from lite_cpu.program import CpuProgram
from lite_ocr import boxes
from lite_ocr.engine import Engine
from lite_ocr.networks import Pages
from lite_ocr.scans import Scan
from tests import assets, rendering

Results = Iterator[tuple[str, str]]

_DISTINCT_PAGES = 32
_FIRST_SEED = 2000  # the defaults were chosen on pages with lower seeds
_STAGES = {
    "decode": (Scan, "decode"),
    "upload": (Pages, "upload"),
    "detect": (Engine, "_find_lines"),
    "of which contours": (boxes, "found_in"),
    "of which classify": (Engine, "_classify"),
    "recognise": (Engine, "_recognise"),
}


class Span(NamedTuple):
    stage: str
    thread: int
    start: float
    end: float
    cpu: float


@contextlib.contextmanager
def traced(stages: dict[str, tuple[Any, str]]) -> Iterator[list[Span]]:
    spans: list[Span] = []

    def timing(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            start, cpu = time.perf_counter(), time.thread_time()
            result = function(*arguments, **options)
            spans.append(Span(stage, threading.get_ident(), start, time.perf_counter(), time.thread_time() - cpu))
            return result

        return timed

    with contextlib.ExitStack() as stack:
        for stage, (owner, name) in stages.items():
            stack.enter_context(mock.patch.object(owner, name, timing(stage, getattr(owner, name))))
        yield spans


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.models = [assets.ocr_model(name, "onnx") for name in ("det", "rec", "cls")]
        self.device = lite.Context(options.target).device
        self._dense: list[Path] = []

    @functools.cache  # noqa: B019 - there is one instance
    def ocr(self, with_classifier: bool = False) -> lite_ocr.Ocr:
        settings = {name: getattr(self.options, name) for name in ("target", "precision", "threads", "streams")}
        ocr = lite_ocr.Ocr(*self.models[: 2 + with_classifier], **settings, strict=True)
        ocr.warm_up()
        for _ in ocr.stream(self.dense_pages(1 if self.device.in_host_memory else 400)):
            pass
        return ocr

    def count(self, on_cpu: int, on_gpu: int | None = None) -> int:
        return self.options.pages or (on_cpu if self.device.in_host_memory else on_gpu or on_cpu)

    def dense_pages(self, count: int) -> list[Path]:
        for seed in range(len(self._dense), min(count, _DISTINCT_PAGES)):
            self._dense.append(self.folder / f"dense{seed}.jpg")
            ocr_pages.write_dense_page(self._dense[-1], seed)
        return list(itertools.islice(itertools.cycle(self._dense), count))

    @contextlib.contextmanager
    def rapidocr(self) -> Iterator[Callable[[Path], tuple[list[str], float, float]]]:
        """Yields a function that gives a page's lines, wall time and CPU time."""
        python = assets.python_with("rapidocr==3.10.0", "onnxruntime")
        command = [python, Path(__file__).with_name("ocr_peer.py"), str(self.options.threads), *self.models]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}, **pipes) as process:

            def read(path: Path) -> tuple[list[str], float, float]:
                print(path, file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            yield read

    def stream(self) -> Results:
        ocr, paths = self.ocr(), self.dense_pages(self.count(16, 2000))
        with traced(_STAGES) as spans:
            start = time.perf_counter()
            lines = sum(len(page.lines) for page in ocr.stream(paths))
            seconds = time.perf_counter() - start
        rows = []
        for stage in _STAGES:
            own = [span for span in spans if span.stage == stage]
            wall, cpu = sum(span.end - span.start for span in own), sum(span.cpu for span in own)
            per_page = {"calls": len(own), "ms": 1e3 * wall, "CPU ms": 1e3 * cpu}
            rows.append({"stage": stage, **{k: v / len(paths) for k, v in per_page.items()}, "threads": wall / seconds})
        print_table("A stream: each stage's share of a page, and how many threads are in it on average", rows)
        print_threads(spans, start + seconds / 2, min(seconds / 2, 32 * seconds / len(paths)))
        yield f"a stream of pages with {lines / len(paths):.0f} lines", f"{len(paths) / seconds:.2f} pages/s"

    def page(self) -> Results:
        ocr, runs = self.ocr(), []
        for path in self.dense_pages(self.count(5, 50)):
            with traced(_STAGES) as spans:
                start = time.perf_counter()
                ocr.read(path)
                runs.append((time.perf_counter() - start, start, spans))
        seconds, start, spans = sorted(runs)[len(runs) // 2]
        rows = [
            {"stage": span.stage, "from ms": 1e3 * (span.start - start), "to ms": 1e3 * (span.end - start)}
            for span in sorted(spans, key=lambda span: span.start)
            if span.end - span.start > 5e-5  # a stage that had nothing to do
        ]
        print_table("One page alone: the median run", rows)
        yield "one page alone", f"{1e3 * seconds:.1f} ms"

    def gil(self) -> Results:
        """An upper bound, since NumPy also releases the GIL. On `cpu` it needs --threads 1."""
        if self.device.in_host_memory and self.options.threads > 1:
            return
        ocr, paths = self.ocr(), self.dense_pages(self.count(4, 200))
        released = {name: (cv2, name) for name in ("imdecode", "cvtColor", "findContours", "minAreaRect")}
        released |= {name: (type(self.device), name) for name in ("read", "write", "synchronize")}
        with traced(released | {"replay": (CpuProgram, "replay")}) as spans:
            start = time.process_time()
            for _ in ocr.stream(paths):
                pass
            seconds = time.process_time() - start - sum(span.cpu for span in spans)
        yield "holding the GIL, at most", f"{1e3 * seconds / len(paths):.1f} ms a page"

    def image(self) -> Results:
        context = lite.Context(self.options.target, precision=self.options.precision, threads=self.options.threads)
        image = lite.Image(mean=127.5, scale=1 / 127.5, bgr=True)
        plain, wrapped = (lite.load(self.models[0], target=context, preprocess=x) for x in (None, {"x": image}))
        there = lite.Tensor.from_numpy(np.zeros((1, 3, 640, 640), np.float32)).to(context)

        def seconds(predictor: lite.Predictor, x: object) -> float:
            start = time.perf_counter()
            predictor.run_tensors(x)
            context.synchronize()
            return time.perf_counter() - start

        pixels = np.full((1, 640, 640, 3), 127, np.uint8)
        added = [seconds(wrapped, pixels) - seconds(plain, there) for _ in range(self.count(5, 200))]
        yield "a NumPy image, against floats on the device", f"{1e3 * statistics.median(added):+.2f} ms"

    def peer(self) -> Results:
        ocr, ratios = self.ocr(with_classifier=True), defaultdict(list)
        with self.rapidocr() as theirs:
            theirs(self.dense_pages(1)[0])
            for path in self.dense_pages(self.count(5)):
                _, *their_times = theirs(path)
                time.sleep(0.1)  # until its threads have stopped spinning
                wall, cpu = time.perf_counter(), time.process_time()
                ocr.read(path)
                our_times = time.perf_counter() - wall, time.process_time() - cpu
                for clock, their, our in zip(("wall", "CPU"), their_times, our_times):
                    ratios[clock].append((their / our, our, their))
        for clock, found in ratios.items():
            ratio, our, their = map(statistics.median, zip(*found))
            yield f"against RapidOCR, {clock} time", f"{ratio:.2f}x: {our:.2f} s and {their:.2f} s"

    def errors(self) -> Results:
        ocr, right, read, seconds = self.ocr(with_classifier=True), [], defaultdict(list), Counter()
        with self.rapidocr() as theirs:
            for seed in range(_FIRST_SEED, _FIRST_SEED + self.count(200)):
                right.append(ocr_pages.write_varied_page(path := self.folder / "varied.jpg", seed))
                lines, _, cpu = theirs(path)
                start = time.process_time()
                read["ours"].append([line.text for line in ocr.read(path).lines])
                seconds.update(ours=time.process_time() - start, theirs=cpu)
                read["theirs"].append(lines)
        for label, space in (("", " "), (", ignoring spaces", "")):
            ours, others = (ocr_pages.error_rate(right, read[side], space) for side in ("ours", "theirs"))
            yield f"character errors on {len(right)} pages{label}", f"{ours:.2f} %; RapidOCR {others:.2f} %"
        yield "against RapidOCR on those pages, CPU time", f"{seconds['theirs'] / seconds['ours']:.2f}x"

    def memory(self) -> Results:
        paths, count = [self.folder / f"tiny{i}.png" for i in range(_DISTINCT_PAGES)], self.count(5000)
        for i, path in enumerate(paths):
            rendering.page([str(7**i % 997)], (48 + i, 32), 16).save(path)
        pages = self.ocr().stream(itertools.islice(itertools.cycle(paths), count))
        sizes = [resident_mib() for done, _ in enumerate(pages, 1) if done % max(1, count // 5) == 0]
        yield f"resident MiB after each fifth of {count} pages", ", ".join(f"{size:.0f}" for size in sizes)


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def print_threads(spans: list[Span], start: float, seconds: float, columns: int = 100) -> None:
    letters = dict(zip(_STAGES, "jUDcsR"))
    print(f"\nEach thread for {1e3 * seconds:.0f} ms:", ", ".join(f"{v} {k}" for k, v in letters.items()), "\n")
    rows: dict[int, list[str]] = defaultdict(lambda: ["."] * columns)
    for span in sorted(spans, key=lambda span: span.start):
        first, last = (round((moment - start) / seconds * columns) for moment in (span.start, span.end))
        for column in range(max(first, 0), min(last, columns)):
            rows[span.thread][column] = letters[span.stage]
    print(*map("".join, rows.values()), sep="\n")


def main() -> None:
    parts = ["stream", "page", "gil", "image", "peer", "errors", "memory"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--streams", type=int)
    parser.add_argument("--pages", type=int)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    cv2.setNumThreads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        rows = [{"measure": k, "result": v} for part in options.parts or parts for k, v in getattr(bench, part)()]
    print_table(f"{bench.device.name}, {options.precision}, {options.threads} thread(s)", rows)


if __name__ == "__main__":
    main()
