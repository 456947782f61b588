"""`lite inspect`, `bench`, `profile` and `diff`"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from lite_core import diagnostics, plugins
from lite_core.cli import files, saving
from lite_core.cli.options import (
    Subparsers,
    add_command,
    add_model_options,
    draw_shapes,
    load_predictor,
    positive,
    predictor_options,
    user_path,
)
from lite_core.cli.output import print_json, print_table, say, type_text
from lite_core.errors import InputError
from lite_core.graph import Origin, Signature
from lite_core.loading import read_model


def add_commands(commands: Subparsers) -> None:
    inspect = add_command(commands, inspect_command, "lite inspect model/ --target cuda --draw graph.svg")
    bench = add_command(commands, bench_command, "lite bench rec/ --shape 1,3,48,100:499")
    profile = add_command(commands, profile_command, "lite profile det/ --shape 1,3,640,640 --trace trace.json")
    diff = add_command(
        commands, diff_command, "lite diff model/ x.npy --target cuda --precision float16 --against cuda"
    )
    for parser in (inspect, bench, profile, diff):
        add_model_options(parser)
    for parser in (bench, profile, diff):
        files.add_input_options(parser)
    inspect.add_argument("--ops", action="store_true", help="list every op, not only those that were refused somewhere")
    inspect.add_argument("--draw", type=_drawing, metavar="FILE.svg", help="draw the placed graph, coloured by target")
    bench.add_argument("--runs", type=positive, default=100, help="calls to time, after the first (default 100)")
    profile.add_argument("--runs", type=positive, default=10, help="calls to take the median of (default 10)")
    profile.add_argument("--top", type=positive, help="how many of the slowest ops to show (default 20)")
    profile.add_argument("--trace", type=user_path, metavar="FILE.json", help="write a trace for ui.perfetto.dev")
    diff.add_argument(
        "--against",
        default="host,no-passes",
        metavar="TARGET[,PRECISION][,no-passes]",
        help="the baseline (default host,no-passes: plain NumPy on the graph as it was read)",
    )
    diff.add_argument(
        "--tolerance", type=_tolerance, default=1e-3, help="relative to a tensor's largest value (default 1e-3)"
    )


def _drawing(text: str) -> Path:
    if (path := user_path(text)).suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf", ".dot"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name for a drawing in SVG, such as graph.svg")
    return path


def _tolerance(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a tolerance such as 0.001 or 1e-3")


def _origins_text(origins: Sequence[Origin]) -> str:
    return f"{origins[0]}" + f" and {len(origins) - 1} more" * (len(origins) > 1) if origins else ""


def inspect_command(options: argparse.Namespace) -> int:
    """Show a model's inputs, outputs and cost, and which kernel takes each op.
    If the model has operators that Lite lacks, the error lists them all."""
    predictor = load_predictor(options)
    found = diagnostics.inspect(predictor, draw_shapes(options, predictor.inputs))
    if options.draw:
        saving.refuse_to_overwrite("--draw", [options.draw], predictor)
        saving.save_text(options.draw, diagnostics.draw(predictor))
    if options.json:
        print_json(found)
        return 0
    for role, ports in (("input", found.inputs), ("output", found.outputs)):
        for port in ports:
            say(f"{role} {port.name}: {type_text(port.dtype, port.shape)}" + " with LoD" * bool(port.lod_level))
    for key, value in found.metadata.items():
        say(f"metadata {key}: {value[:60]!r}" + "..." * (len(value) > 60))
    shapes = ", ".join(f"{name}={','.join(map(str, shape))}" for name, shape in found.shapes.items())
    say(f"{found.parameters:,} weights; {found.flops / 1e9:.4g} GFLOP at {shapes}\n")
    columns = ["op", "target", "precision", "kernel"]
    kind = operator.attrgetter(*columns)
    counts = Counter((*kind(placed), placed.plugin) for placed in found.placement)
    print_table([*columns, "plugin", ">count"], [(*key, count) for key, count in counts.most_common()])
    wanted = predictor.context.target
    if listed := [placed for placed in found.placement if options.ops or placed.target != wanted]:
        say("\nEvery op:" if options.ops else f"\nOps that do not run on {wanted}:")
        rows = [(*kind(p), _origins_text(p.origins), "\n".join(p.refusals)) for p in listed]
        print_table([*columns, "in the model", "why others refused"], rows)
    return 0


def _bench_samples(options: argparse.Namespace, ports: Sequence[Signature]) -> Iterator[files.Sample]:
    calls = files.plan_calls(options, ports)
    if len(calls) > 1:
        return (files.read_call(call, ports, options) for call in itertools.cycle(calls))
    if any(len(axis) > 1 for _, axes in options.shape for axis in axes):
        return (files.one_sample(calls, ports, options, seed) for seed in itertools.count())
    return itertools.repeat(files.one_sample(calls, ports, options))


def bench_command(options: argparse.Namespace) -> int:
    """Measure latency, throughput and peak memory.
    Shapes vary from call to call if --shape has ranges, or if several files are given."""
    predictor = load_predictor(options)
    result = diagnostics.bench(predictor, itertools.islice(_bench_samples(options, predictor.inputs), options.runs + 1))
    if options.json:
        print_json(result)
        return 0
    say(f"{result.runs} calls on {predictor.context.target} ({predictor.context.device.name})")
    say(f"latency: p50 {result.p50_ms:.3f} ms, p90 {result.p90_ms:.3f} ms, p99 {result.p99_ms:.3f} ms")
    say(f"throughput: {result.calls_per_second:.1f} calls/s")
    say(f"first call: {result.first_ms:.1f} ms")
    if result.peak_memory_mib is not None:
        say(f"peak memory of the process: {result.peak_memory_mib:.0f} MiB")
    return 0


def profile_command(options: argparse.Namespace) -> int:
    """Time each op, by the device's own timer."""
    if options.json and options.top:
        raise InputError("--top shortens the table, and --json gives every op")
    predictor = load_predictor(options)
    calls = files.plan_calls(options, predictor.inputs)
    result = diagnostics.profile(predictor, files.one_sample(calls, predictor.inputs, options), options.runs)
    if options.trace:
        saving.refuse_to_overwrite("--trace", [options.trace], predictor, files.input_files(calls))
        saving.save_text(options.trace, json.dumps(result.trace()))
    if options.json:
        print_json(result)
        return 0
    rows = []
    for op in sorted(result.ops, key=lambda op: -op.ms)[: options.top or 20]:
        share, rate = op.ms / (result.total_ms or 1), f"{op.gflops_per_second:.1f}" if op.flops else ""
        rows.append((f"{op.ms:.3f}", f"{share:.1%}", rate, op.op, op.target, op.kernel, _origins_text(op.origins)))
    print_table([">ms", ">share", ">GFLOP/s", "op", "target", "kernel", "in the model"], rows)
    say(f"\n{len(result.ops)} ops took {result.total_ms:.3f} ms")
    return 0


def diff_command(options: argparse.Namespace) -> int:
    """Compare two targets or precisions, or passes on and off.
    Names the first op that diverges, or that gives NaN or infinity."""
    if options.cache is not None:
        raise InputError("--cache has no effect on diff, which prepares the model for itself")
    model, words = read_model(options.model), [word.strip() for word in options.against.split(",")]
    precisions = {name for target in plugins.installed().targets.values() for name in target.precisions}
    if sum(word in precisions for word in words) > 1:
        raise InputError("--against takes one precision")
    baseline = {
        "target": [word for word in words if word not in (*precisions, "no-passes")] or options.target,
        "precision": next((word for word in words if word in precisions), "float32"),
        "optimize": "no-passes" not in words,
    }
    sample = files.one_sample(files.plan_calls(options, model.inputs), model.inputs, options)
    result = diagnostics.diff(model, sample, predictor_options(options), baseline, options.tolerance)
    if options.json:
        print_json(result)
    else:
        say(f"{result.verdict}: the outputs differ by at most {result.worst:.2g} of their largest value")
        if result.detail:
            say(f"first at {result.first_op}: {result.detail}" if result.first_op else result.detail)
    return int(result.verdict != "same")
