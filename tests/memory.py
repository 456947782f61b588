"""Counting the bytes that Python and NumPy hold."""

import contextlib
import gc
import tracemalloc


@contextlib.contextmanager
def traced():
    """Yields a function that gives the bytes held and their peak. Cycles count, as a service cannot wait for them."""
    gc.disable()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()
        gc.enable()
