"""Running a trial on a target, and finding the kernel or the pass that is to blame if it goes wrong."""

from __future__ import annotations

import functools
import itertools
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from lite_core.backend import CompositeKernel, Kernel
from lite_core.backend.device import Device
from lite_core.compile import passes
from lite_core.compile.placement import Placer
from lite_core.compile.providers import Provider, providers_for
from lite_core.context import Context
from lite_core.errors import CancelledError, LiteError, PlacementError
from lite_core.graph import Graph, Node
from lite_core.plugins import PluginPass
from lite_core.signals import raise_if_from_signal
from lite_core.testing.comparison import Tally
from lite_core.testing.guards import Guards
from lite_core.testing.running import Runner, in_numpy
from lite_core.testing.stepwise import Inspector, KernelFailure, Operands, describe, joined_up_to
from lite_core.testing.trials import Trial


class _WatchedProvider(Provider):
    """Notes the kernels that take a node, since an expansion or a pass may leave no node of theirs behind."""

    def __init__(self, original: Provider, preferred: type[Kernel] | None) -> None:
        super().__init__(original.target, original.device)
        self.preferred = preferred
        self.composites: list[type[Kernel]] = []
        self.given: set[type[Kernel]] = set()
        self.around_pass: Callable[[PluginPass, Graph, Device], None] = PluginPass.__call__

    def pick(self, node: Node, among: Callable[[type[Kernel]], bool] | None = None) -> type[Kernel] | None:
        if (kernel := super().pick(node, among)) is not None and issubclass(kernel, CompositeKernel):
            self.composites += [kernel] * (kernel not in self.composites)
        return kernel

    def give(self, node: Node, kernel: type[Kernel]) -> None:
        self.given.add(kernel)
        super().give(node, kernel)

    def passes(self) -> list[PluginPass]:
        return [attrs.evolve(each, function=functools.partial(self.around_pass, each)) for each in super().passes()]


class _CopyingPlacer(Placer):
    """Keeps each node's operands as they are before its kernel can pack, drop or spoil its constants."""

    operands: Operands

    def place(self, model_graph: Graph) -> None:
        super().place(model_graph)
        nodes = (node for graph in model_graph.walk() for node in graph.nodes)
        self.operands = {node: [np.array(x.constant) if x.is_constant else x for x in node.inputs] for node in nodes}


class Failure(NamedTuple):
    culprit: type[Kernel] | PluginPass | None
    """None for the target as a whole."""
    problem: str


class Judge:
    """Runs one trial. `pinned` is the kernel to prefer. With `strict`, no op may fall back on another target."""

    def __init__(
        self, trial: Trial, context: Context, pinned: type[Kernel] | None, *, optimize: bool, strict: bool = False
    ) -> None:
        self.trial, self._context, self._pinned = trial, context, pinned
        self._optimize, self._strict = optimize, strict
        self._tallies = [Tally(trial.tolerance) for _ in trial.calls[0].expected]
        self._turn = 0
        self.used: list[type[Kernel]] = []
        """The target's kernels that took part."""

    def refusal(self, kernel: type[Kernel]) -> str | None:
        """Why the kernel does not take a trial of one op."""
        provider = self._providers()[0]
        nodes = [node for node in self._graph().nodes if kernel in provider.candidates(node)]
        return provider.refusal(kernel, nodes[-1]) if nodes else "the op leaves nothing to run"

    @property
    def worst_difference(self) -> float:
        return max(tally.worst for tally in self._tallies)

    def failure(self, wanted: Collection[type[Kernel]]) -> Failure | None:
        """Nothing runs unless a wanted kernel takes part. Raises a `PlacementError` if the target lacks an op."""
        try:
            with Guards(self._context.device) as guards:
                return self._failure(guards, wanted)
        except KernelFailure as failure:
            return Failure(type(failure.kernel), f"{failure}{self._circumstances(failure.kernel.node)}")
        except (PlacementError, CancelledError):
            raise
        except Exception as error:
            raise_if_from_signal(error)
            return Failure(_culprit(error) or self._pinned, describe(error))

    def _failure(self, guards: Guards, wanted: Collection[type[Kernel]]) -> Failure | None:
        provider, *fallbacks = self._providers()
        placer = _CopyingPlacer([provider, *fallbacks], strict=self._strict)
        runner = Runner(self._graph(), placer, self._context.device)
        placed = {node.kernel for node in placer.operands if node.target == provider.name}
        self.used = [
            kernel for kernel in provider.plugin_of if kernel in {*placed, *provider.given, *provider.composites}
        ]
        if not any(kernel in wanted for kernel in self.used):
            return None
        inspector = Inspector(guards, placer.operands, self.trial.tolerance)
        with inspector.inspecting(runner.executable.plan):
            if problem := self._problem(runner):
                return self._blame_rewrite(problem + self._circumstances())
        if len(inspector.has_run) == 1:
            return None
        problem = self._problem(runner)
        if self._context.device.in_host_memory:  # elsewhere a larger shape may take an arena's guard for spare room
            problem = problem or guards.problem(guards.memories)
        return None if problem is None else self._blame_neighbours(runner, list(inspector.has_run), problem)

    def _graph(self) -> Graph:
        graph = self.trial.build().graph
        passes.simplify(graph, keeps_float16=lambda node: True, optimize=self._optimize)
        return graph

    def _providers(self) -> tuple[_WatchedProvider, *tuple[Provider, ...]]:
        first, *fallbacks = providers_for([self._context], threads=1)
        return _WatchedProvider(first, self._pinned), *fallbacks

    def _problem(self, runner: Runner) -> str | None:
        """Make the trial's calls, until a result is wrong."""
        for turn, call in enumerate(self.trial.calls):
            self._turn = turn
            for tally, got, want in zip(self._tallies, runner(call.inputs), call.expected, strict=True):
                if problem := tally.problem(got, np.asarray(want)):
                    return problem
        return None

    def _blame_rewrite(self, problem: str) -> Failure:
        """Each kernel did what its node says. So run the graph in NumPy around each pass, to see where it changes."""
        (provider, *fallbacks), model_graph = self._providers(), self._graph()
        guilty: list[PluginPass] = []

        def watch(backend_pass: PluginPass, graph: Graph, device: Device) -> None:
            was_right = not self._is_wrong_in_numpy(model_graph)
            backend_pass(graph, device)
            if was_right and self._is_wrong_in_numpy(model_graph):
                guilty.append(backend_pass)

        provider.around_pass = watch
        Placer([provider, *fallbacks], strict=self._strict).place(model_graph)
        if guilty:
            return Failure(guilty[0], f"it changed the answer: {problem}")
        if self._pinned in provider.composites or len(provider.composites) == 1:
            composite = self._pinned if self._pinned in provider.composites else provider.composites[0]
            if self._is_wrong_in_numpy(model_graph):
                return Failure(composite, f"its expansion changed the answer: {problem}")
        return Failure(None if self._optimize else self._pinned, problem)

    def _is_wrong_in_numpy(self, graph: Graph) -> bool:
        try:
            return self._problem(in_numpy(graph)) is not None
        except LiteError as error:
            return not isinstance(error.__cause__, NotImplementedError)  # an op without a reference proves nothing

    def _blame_neighbours(self, runner: Runner, kernels: Sequence[Kernel], problem: str) -> Failure:
        """Each kernel is right by itself. So join more and more of them, until the answer goes wrong."""
        for before, kernel in itertools.pairwise(kernels):
            with joined_up_to(runner.executable.plan, kernel):
                if self._problem(runner):
                    where = f"in one program with {type(before).__name__} and the kernels before that"
                    advice = "One of them may disturb what another has recorded, or not wait for it"
                    return Failure(type(kernel), f"it is right by itself, but not {where}: {problem}. {advice}")
        return Failure(None, f"each kernel is right by itself, but together {problem}")

    def _circumstances(self, node: Node | None = None) -> str:
        text = ""
        if node is not None:
            is_last = getattr(getattr(node.param, "layer", node.param), "channels_last", False)
            text += f". The node is {node!r}{', channels last' * is_last}"
        if self._turn:
            calls = self.trial.calls[self._turn - 1 : self._turn + 1]
            before, now = (", ".join(str(list(x.shape)) for x in call.inputs[:3]) for call in calls)
            text += f". This call had inputs of {now}. The one before had {before} and was right"
            text += ". Unless it fails only at such sizes, look for something that is kept between calls or shapes"
        return text


def _culprit(error: BaseException) -> type[Kernel] | PluginPass | None:
    """The kernel or pass that an exception came through."""
    for owner in _owners_of_frames(error):
        if isinstance(owner, PluginPass):
            return owner
        if issubclass(kind := owner if isinstance(owner, type) else type(owner), Kernel):
            return kind
    return None


def _owners_of_frames(error: BaseException | None) -> Iterator[object]:
    """The innermost first."""
    if error is not None:
        yield from _owners_of_frames(error.__cause__)
        for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
            yield frame.f_locals.get("self", frame.f_locals.get("cls"))
