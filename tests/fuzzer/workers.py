"""Seeds in worker processes, so that a crash or a hang costs one graph and names its seed."""

import concurrent.futures as futures
import faulthandler
import functools
import multiprocessing
import time

import lite_core as lite
from tests.fuzzer.trial import try_seed

_MOST_SECONDS = 900


@functools.cache
def _context(target, threads):
    if target == "cuda-emulator":
        from tests.cuda import emulator

        return emulator.context()
    if target == "opencl-gpu-kernels":
        from tests.opencl.tuned import with_gpu_kernels

        return with_gpu_kernels(lite.Context("opencl"))
    return lite.Context(target, threads=threads)


def _work(seed, options):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
    context = _context(options.target, options.threads)
    return try_seed(seed, context, shrinks=not options.no_shrink, folder=options.save)


def results(options, work=_work):
    """The kind and the report of each seed, as they finish."""
    seeds, deadline = iter(range(options.start, options.start + options.count)), time.monotonic() + options.seconds
    # A pool breaks as a whole, so each worker has its own.
    new_pool = functools.partial(futures.ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    running = {}

    def give_work(pool):
        if time.monotonic() < deadline and (seed := next(seeds, None)) is not None:
            running[pool.submit(work, seed, options)] = seed, pool
        else:
            pool.shutdown()

    for _ in range(options.jobs):
        give_work(new_pool())
    while running:
        for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
            seed, pool = running.pop(future)
            try:
                yield future.result()
            except futures.BrokenExecutor:
                yield "crash", f"seed {seed}: crash: the worker died or hung"
                pool = new_pool()
            except Exception as error:
                error.add_note(f"The fuzzer itself failed, at seed {seed}.")
                raise
            give_work(pool)
