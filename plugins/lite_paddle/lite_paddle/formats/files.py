"""Reading a model's program and weights, from files or from memory."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from lite_core import ModelError, WrongFile, open_model_file
from lite_paddle.formats.content import HEAD_SIZE, PROGRAMS, Content, identify, identify_file
from lite_paddle.formats.finding import find_weights, reading, weights_among
from lite_paddle.formats.pir import parse_pir
from lite_paddle.formats.program import Program, Variable, Weights
from lite_paddle.formats.weights import read_weights

Source = Path | bytes


def read_files(program_source: Source, weights_source: Source | None = None) -> tuple[Program, Weights]:
    """Unless they are given, a program file's weights are found beside it. A .nb file has its own."""
    with reading(program_source, "program"):
        if _identified(program_source) is Content.NB:
            from lite_paddle.formats.nb import read_nb  # flatbuffers takes 9 ms to import

            with _opened(program_source) as file:
                return read_nb(file)
    program = _read_program(program_source)
    if not program.parameters:
        return program, {}
    sources: Sequence[tuple[Source, Sequence[str]]]
    if weights_source is not None:
        sources = [(weights_source, program.parameters)]
    elif isinstance(program_source, Path):
        sources = find_weights(program_source, program.parameters)
    else:
        raise ModelError(f"the program needs {len(program.parameters)} weights, and none were given")
    weights: Weights = {}
    for source, names in sources:
        weights |= _read_weight_file(source, [program.variables[name] for name in names])
    return program, weights


def weight_files(file: Path, names: Sequence[str]) -> list[str]:
    """Which of the files beside a program hold its weights."""
    parameters = _read_program(file).parameters if identify_file(file) in PROGRAMS else ()
    return weights_among(file, parameters, names) if parameters else []


def _identified(source: Source) -> Content | WrongFile:
    return identify(source) if isinstance(source, bytes) else identify_file(source)


def _opened(source: Source) -> AbstractContextManager[BinaryIO]:
    return io.BytesIO(source) if isinstance(source, bytes) else open_model_file(source)


def _read_program(source: Source) -> Program:
    with reading(source, "program"):
        content = _identified(source)
        if content is Content.WEIGHTS:
            raise ModelError("it holds only weights. Give the program (.json, .pdmodel or __model__), or its folder")
        if content not in PROGRAMS:
            raise ModelError(f"it is {content.value}")
        with _opened(source) as file:
            data = file.read()
        if content is Content.PIR:
            return parse_pir(data)
        from lite_paddle.formats.protobuf import parse_protobuf  # protobuf takes 20 ms to import

        return parse_protobuf(data)


def _read_weight_file(source: Source, variables: Sequence[Variable]) -> Weights:
    with reading(source, "weights"), _opened(source) as file:
        content = identify(file.read(HEAD_SIZE))
        if content in PROGRAMS:
            raise ModelError(f"it is {content.value}, where weights were expected")
        if content is not Content.WEIGHTS:
            raise ModelError(f"it is {content.value}")
        return read_weights(file, variables)
