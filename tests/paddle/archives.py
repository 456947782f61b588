"""The operator cases in `data/`, which `generators/generate.py` writes: one archive for each format."""

import functools
import io
import tarfile
from pathlib import Path

import numpy as np

from tests.corpus import Case


@functools.cache
def archived_cases():
    """The files of each case, by "format/name"."""
    cases = {}
    for archive in sorted((Path(__file__).parent / "data").glob("*.tar.xz")):
        with tarfile.open(archive) as tar:
            for member in tar:
                name, _, file = member.name.partition("/")
                cases.setdefault(f"{archive.name.partition('.')[0]}/{name}", {})[file] = tar.extractfile(member).read()
    return cases


def program_and_weights(name):
    files = archived_cases()[name]
    program = files.get("model.json") or files.get("model.pdmodel") or files["__model__"]
    return program, files.get("model.pdiparams") or files.get("__params__")


def calls(name):
    files = archived_cases()[name]
    return [Case.from_arrays(dict(np.load(io.BytesIO(files[file])))) for file in ("case.npz", "case2.npz")]
