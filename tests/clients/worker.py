"""Runs one of programs/ in a client's environment, and makes its call each time that a line arrives on stdin.

python worker.py PROGRAM STAND_IN FILES_AS_JSON

A program's `load(**files)` returns the call, which returns arrays and plain Python values.
"""

import collections
import contextlib
import importlib
import json
import os
import pickle
import runpy
import sys
import time
from unittest import mock


@contextlib.contextmanager
def counting_calls(calls):
    """Count the calls of each of Lite's predictors."""
    from lite_core import Predictor

    def counted(method):
        def call(predictor, *arguments, **keywords):
            calls[id(predictor)] += 1
            return method(predictor, *arguments, **keywords)

        return call

    methods = {name: counted(getattr(Predictor, name)) for name in ("run", "run_into", "run_tensors")}
    with mock.patch.multiple(Predictor, **methods):
        yield


def stay_offline(event, arguments):
    """An exit, since a client would catch an ordinary error and try elsewhere."""
    if event in ("socket.getaddrinfo", "socket.connect"):
        raise SystemExit(f"the client tried to reach the network: {arguments}")


def serve(program, stand_in, files):
    sys.addaudithook(stay_offline)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # clients print
    if stand_in:
        importlib.import_module(stand_in).stand_in()
    call = runpy.run_path(program)["load"](**json.loads(files))
    for request in sys.stdin:
        calls = collections.Counter()
        with counting_calls(calls) if stand_in and request.strip() == "count" else contextlib.nullcontext():
            started = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - started
        pickle.dump((result, seconds, list(calls.values())), replies)
        replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
