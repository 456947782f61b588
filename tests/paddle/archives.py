"""The operator cases in `data/`, which `generators/generate.py` writes: one archive for each format."""

import functools
import io
import tarfile
from pathlib import Path

import numpy as np

from tests import corpus
from tests.corpus import Case

DATA = Path(__file__).parent / "data"


@functools.cache
def folders_in(archive):
    """The bytes of each file, by its folder and its name."""
    folders = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            name, _, file = member.name.partition("/")
            folders.setdefault(name, {})[file] = tar.extractfile(member).read()
    return folders


@functools.cache
def archived_cases():
    """The files of each case, by "format/name"."""
    archives = {archive.name.partition(".")[0]: folders_in(archive) for archive in sorted(DATA.glob("*.tar.xz"))}
    return {f"{format}/{name}": files for format, folders in archives.items() for name, files in folders.items()}


def case_in(data, tolerance=1e-4):
    return Case.from_arrays(dict(np.load(io.BytesIO(data))), tolerance)


def nb_models():
    """What `generators/generate_nb.py` writes."""
    return folders_in(DATA / "nb" / "files.tar.xz")


def nb_file(name):
    """The bytes of a file such as "ssd_fluid/opencl"."""
    model, _, variant = name.partition("/")
    return nb_models()[model][f"{variant}.nb"]


def nb_calls(name):
    """The original model's cases."""
    model = name.partition("/")[0]
    if model in corpus.NAMES:
        return corpus.cases(model)
    return [case_in(nb_models()[model][file]) for file in ("case.npz", "case2.npz")]


def program_and_weights(name):
    files = archived_cases()[name]
    program = files.get("model.json") or files.get("model.pdmodel") or files["__model__"]
    return program, files.get("model.pdiparams") or files.get("__params__")


def calls(name):
    files = archived_cases()[name]
    return [case_in(files[file]) for file in ("case.npz", "case2.npz")]
