"""Finding a model's program and weights on disk. Every load of any format runs this."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from lite_core import LiteError, ModelError, WrongFile, raise_if_from_signal
from lite_paddle.formats.content import PROGRAMS, Content, identify_file

_MODELS = (*PROGRAMS, Content.NB)
_PROGRAM_SUFFIXES = (".pdmodel", ".json")
_COMBINED_NAMES = ("__params__", "params", "weights")
# Files that only Paddle's tools write. A folder with one of them is claimed even if it has no program, so that
# the error can say what is missing.
_PADDLE_SUFFIXES = (".pdmodel", ".pdiparams", ".pdparams", ".pdopt", ".nb")
_PADDLE_NAMES = ("__model__", "__params__")


def looks_like_paddle(path: Path) -> bool:
    """Whether this file or folder is a Paddle model, or was most likely meant as one."""
    try:
        return any(_has_paddle_name(file) or identify_file(file) in _MODELS for file in _files(path))
    except OSError as error:
        raise_if_from_signal(error)
        return False


def find_program(path: Path) -> Path:
    """The program file that `path` is, or the only one in that folder. A .nb file counts if there is no other."""
    with reading(path):
        if not path.is_dir():
            return path
        contents = {file: identify_file(file) for file in _files(path)}
    programs = [file for file, content in contents.items() if content in PROGRAMS]
    # One export may be saved in both formats, sharing its weights.
    pir_stems = {file.stem for file in programs if contents[file] is Content.PIR}
    programs = [file for file in programs if file.suffix != ".pdmodel" or file.stem not in pir_stems]
    programs = programs or [file for file, content in contents.items() if content is Content.NB]
    if len(programs) > 1:
        names = ", ".join(file.name for file in programs)
        raise ModelError(f"{path} holds {len(programs)} models ({names}). Give the path of one of these files")
    if programs:
        return programs[0]
    raise ModelError(_why_no_program(path, contents))


def find_weights(program: Path, parameters: Sequence[str]) -> list[tuple[Path, Sequence[str]]]:
    """The weight files of a program, each with the parameters that it holds."""
    folder, expected = program.parent, program.with_suffix(".pdiparams")
    if expected.is_file():
        return [(expected, parameters)]
    with reading(folder):
        files = _files(folder)
    present = {file.name for file in files}
    combined = [folder / name for name in _COMBINED_NAMES if name in present]
    if combined:
        return [(combined[0], parameters)]
    if any(name in present for name in parameters):
        return [(_own_file(folder, name), [name]) for name in parameters]
    # Renamed weights will do, unless they are named after another program in the folder.
    taken = {file.stem for file in files if file.suffix in _PROGRAM_SUFFIXES and file != program}
    with reading(folder):
        unclaimed = [file for file in files if file.stem not in taken and identify_file(file) is Content.WEIGHTS]
    if len(unclaimed) == 1:
        return [(unclaimed[0], parameters)]
    wanted = expected.name if program.suffix in _PROGRAM_SUFFIXES else "__params__, or a file for each parameter,"
    checkpoints = [file.name for file in files if file.suffix == ".pdparams"]
    hint = f". {checkpoints[0]} is {Content.CHECKPOINT.value}" if checkpoints else ""
    raise ModelError(f"the weights of {program} are missing: expected {wanted} beside it{hint}")


def programs_among(names: Sequence[str]) -> list[str]:
    """The files that may be programs, going by their names, before any is downloaded."""
    weights = [name for name in names if name.endswith(".pdiparams") or name in _COMBINED_NAMES]
    jsons = [name for name in names if name.endswith(".json")]
    programs = [name for name in names if name.endswith(".pdmodel") or name == "__model__"]
    programs += [name for name in jsons if name.removesuffix(".json") + ".pdiparams" in weights]
    programs = programs or [name for name in names if weights and (name in jsons or name == "model")]
    return programs or [name for name in names if name.endswith(".nb")]


def weights_among(program: Path, parameters: Sequence[str], names: Sequence[str]) -> list[str]:
    """The files that `find_weights` would take, or choose from, going by their names, before any is downloaded."""
    present = set(names)
    for name in (program.with_suffix(".pdiparams").name, *_COMBINED_NAMES):
        if name in present:
            return [name]
    if not present.isdisjoint(parameters):
        return list(parameters)
    own = [Path(name) for name in names if "/" not in name and name != program.name]
    taken = {file.stem for file in own if file.suffix in _PROGRAM_SUFFIXES}
    unclaimed = [file for file in own if file.stem not in taken]
    renamed = [file for file in unclaimed if file.suffix == ".pdiparams"]
    return [file.name for file in renamed or unclaimed if renamed or file.stem == program.stem]


@contextlib.contextmanager
def reading(source: Path | bytes, role: str = "model") -> Iterator[None]:
    """Put the file's name on whatever goes wrong."""
    name = str(source) if isinstance(source, Path) else f"the {role} buffer"
    try:
        yield
    except OSError as error:
        raise_if_from_signal(error)
        raise ModelError(f"cannot read {name}: {error.strerror}") from None
    except LiteError as error:
        raise type(error)(f"{name}: {error}") from None


def _files(path: Path) -> list[Path]:
    return sorted(file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file())


def _has_paddle_name(file: Path) -> bool:
    return file.suffix in _PADDLE_SUFFIXES or file.name in _PADDLE_NAMES


def _why_no_program(folder: Path, contents: dict[Path, Content | WrongFile]) -> str:
    stems = {file.stem for file in contents if file.suffix == ".pdiparams"}
    for file, content in contents.items():
        if file.suffix == ".pdmodel" or file.name == "__model__" or (file.suffix == ".json" and file.stem in stems):
            return f"{file} is {content.value}"
    for file, content in contents.items():
        if content in (Content.WEIGHTS, WrongFile.LFS_POINTER) and _has_paddle_name(file):
            return f"{folder} has the weights {file.name}, but their program (.json, .pdmodel or __model__) is missing"
    for file, content in contents.items():
        if content in (Content.CHECKPOINT, Content.OLD_NB, WrongFile.ARCHIVE):
            return f"{folder} has no Paddle program. {file.name} is {content.value}"
    return f"{folder} has no Paddle program (.json, .pdmodel or __model__)"


def _own_file(folder: Path, name: str) -> Path:
    # Only the name is checked, not where links lead: model hubs' caches link every file to a store elsewhere.
    relative = PureWindowsPath(name)  # which splits at both kinds of slash
    if relative.anchor or ".." in relative.parts or "\0" in name:
        raise ModelError(f"the parameter name {name!r} leads out of {folder}")
    with reading(folder):
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"the file of parameter {name!r} is missing from {folder}")
