"""The files that the clients' programs are given, made once in the tests' cache."""

import functools
import shutil

from tests import assets, rendering
from tests.clients.environments import locked


def cached(name):
    """Turns a function that writes to a path into one that returns the file or folder, made on first use."""

    def decorate(write):
        @functools.wraps(write)
        def get():
            path = assets.CACHE / "clients" / name
            with locked(path):
                if not path.exists():
                    unfinished = path.with_name(f"unfinished-{name}")
                    shutil.rmtree(unfinished, ignore_errors=True)
                    write(unfinished)
                    unfinished.rename(path)
            return path

        return get

    return decorate


@cached("page.png")
def page(path):
    rendering.page().save(path)
