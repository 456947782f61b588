"""`lite run`"""

from __future__ import annotations

import argparse
import functools
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lite_core.backend.tensor import Tensor
from lite_core.cli import files, saving
from lite_core.cli.options import Subparsers, add_command, add_model_options, predictor_options, user_path
from lite_core.cli.output import complain, print_json, say, type_text
from lite_core.errors import InputError, LiteError
from lite_core.graph import Signature
from lite_core.predictor import Predictor, load
from lite_core.preprocessing import Image
from lite_core.signals import raise_if_from_signal

_Item = TypeVar("_Item")
_FEW_VALUES = 8
_OTHER_FORMATS = re.compile(r"\.(json|csv|txt|png|jpe?g|tiff?|pt|pkl|bin|h5|mat)", re.IGNORECASE)


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, run_command, "lite run model/ photos/ --size 224x224 --save results/")
    add_model_options(parser)
    files.add_input_options(parser)
    parser.add_argument(
        "--save", type=user_path, help="a .npz or .npy file for the outputs, or a folder for a .npz per call"
    )


def run_command(options: argparse.Namespace) -> int:
    """Run a model, and summarise or save its outputs.
    Among several files, a bad one is reported and the rest still run."""
    calls: list[files.Call] = []
    images: dict[str, Image] = {}

    def plan(ports: Sequence[Signature]) -> dict[str, Image]:
        calls.extend(files.plan_calls(options, ports))
        images.update(files.image_inputs(calls, ports, options))
        return images

    predictor = load(options.model, **predictor_options(options), preprocess=plan)
    read = functools.partial(files.read_call, ports=predictor.inputs, options=options, images=images)
    destinations = _destinations(options.save, calls or [[]])
    saving.refuse_to_overwrite("--save", filter(None, destinations), predictor, files.input_files(calls))
    if len(calls) <= 1:
        sample = read(calls[0]) if calls else files.one_sample(calls, predictor.inputs, options)
        if not calls and not options.json:
            say("made-up inputs: " + ", ".join(f"{k} {type_text(v.dtype, v.shape)}" for k, v in sample.items()))
        results = [_run(predictor, sample, calls[0] if calls else [], destinations[0], options)]
    else:
        results = []
        for call, destination in _with_progress(list(zip(calls, destinations))):
            try:
                results.append(_run(predictor, read(call), call, destination, options))
            except (LiteError, OSError) as error:
                raise_if_from_signal(error)
                path = call[0][1]
                results.append({"files": [str(path)], "error": str(error).removeprefix(f"{path}: ")})
                complain(f"error: {path}: {results[-1]['error']}")
    failed = sum("error" in result for result in results)
    if options.json:
        print_json({"results": results, "failed": failed})
    elif len(calls) > 1:
        say(f"{len(calls) - failed} of {len(calls)} files ran" + f"; {failed} failed" * bool(failed))
    return int(failed > 0)


def _destinations(save: Path | None, calls: list[files.Call]) -> list[Path | None]:
    if save is None:
        return [None] * len(calls)
    if _OTHER_FORMATS.fullmatch(save.suffix) and not save.is_dir():
        raise InputError(f"--save writes a .npz or .npy file, or a folder of them, not {save.suffix}")
    if save.suffix.lower() in (".npz", ".npy") and not save.is_dir():
        if len(calls) > 1:
            raise InputError(f"there are {len(calls)} calls, so --save needs a folder, not {save}")
        paths = [save]
    else:
        paths = [save / f"{call[0][1].name if call else 'outputs'}.npz" for call in calls]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("two inputs have the same file name, so their results would overwrite each other")
    return list(paths)


def _with_progress(items: list[_Item]) -> Iterable[_Item]:
    if not sys.stderr.isatty():
        for done, item in enumerate(items, 1):
            yield item
            if done * 10 // len(items) > (done - 1) * 10 // len(items):
                complain(f"{done}/{len(items)}")
        return
    from rich.console import Console  # rich takes 25 ms to import
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, description="running")


def _run(
    predictor: Predictor, sample: files.Sample, call: files.Call, destination: Path | None, options: argparse.Namespace
) -> dict[str, Any]:
    outputs = predictor.run_tensors(sample)
    if destination is not None:
        saving.save_outputs(destination, predictor.outputs, outputs)
    names = [str(path) for _, path in call]
    summaries = [_summary(port.name, tensor) for port, tensor in zip(predictor.outputs, outputs)]
    if not options.json:
        lines = [", ".join(names)] * bool(names) + [f"  {_summary_text(summary)}" for summary in summaries]
        say("\n".join(lines + [f"  saved to {destination}"] * bool(destination)))
    return {"files": names, "outputs": summaries, "saved": destination and str(destination)}


def _summary(name: str, tensor: Tensor) -> dict[str, Any]:
    array = tensor.numpy(copy=False)
    summary: dict[str, Any] = {"name": name, "dtype": array.dtype, "shape": array.shape}
    if tensor.lod:
        summary["lod"] = tensor.lod
    if array.size <= _FEW_VALUES:
        return summary | {"values": array.ravel().tolist()}
    if array.dtype.kind == "f" and array.size in array.shape:  # one row of scores
        scores = array.ravel()
        summary["top"] = [{"index": int(i), "value": scores[i]} for i in np.argsort(-scores, kind="stable")[:3]]
    with np.errstate(all="ignore"):
        return summary | {"min": array.min(), "mean": array.mean(dtype=np.float64), "max": array.max()}


def _summary_text(summary: dict[str, Any]) -> str:
    if "values" in summary:
        content = " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in summary["values"])
    elif "top" in summary:
        content = "top: " + ", ".join(f"{entry['index']} ({entry['value']:.4g})" for entry in summary["top"])
    else:
        content = ", ".join(f"{key} {float(summary[key]):.5g}" for key in ("min", "mean", "max"))
    return f"{summary['name']}: {type_text(summary['dtype'], summary['shape'])}  {content}"
