"""A picture of the placed graph."""

from __future__ import annotations

import html
import itertools
from collections import defaultdict
from collections.abc import Iterator

import attrs

from lite_core.errors import InputError
from lite_core.graph import Graph, Node, Value
from lite_core.predictor import Predictor

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 230, 44, 24, 26
_COLOURS = {"host": "#fecaca", "": "#e5e7eb"}
_OTHER_COLOURS = ("#bfdbfe", "#bbf7d0", "#fde68a", "#e9d5ff")


@attrs.define(eq=False)
class _Box:
    title: str
    subtitle: str
    target: str
    sources: list[_Box]
    row: int = 0
    column: int = 0

    @property
    def x(self) -> int:
        return _GAP_X + self.column * (_WIDTH + _GAP_X)

    @property
    def y(self) -> int:
        return 2 * _GAP_Y + self.row * (_HEIGHT + _GAP_Y)


def draw(predictor: Predictor) -> str:
    """An SVG image with a box for each op, coloured by target. The model's names appear only as text."""
    if predictor._main_variants.latest is None:
        raise InputError("an input declares no shape, so the model has no graph to draw until it has run")
    graph = predictor._main_variants.latest.executable.graph
    names = [port.name for port in predictor.inputs for _ in range(1 + port.lod_level)]
    box_of = {value: _Box(name, str(value.type), "", []) for name, value in zip(names, graph.inputs)}
    boxes = [*box_of.values(), *_boxes(graph, box_of)]
    names = [port.name for port in predictor.outputs for _ in range(1 + port.lod_level)]
    boxes += [_Box(name, str(v.type), "", [box_of[v]] if v in box_of else []) for name, v in zip(names, graph.outputs)]
    _lay_out(boxes)

    targets = sorted({box.target for box in boxes} - {""})
    colours = dict(zip(targets, itertools.cycle(_OTHER_COLOURS))) | _COLOURS
    width = max(max((box.x for box in boxes), default=0) + _WIDTH + 4 * _GAP_X, _GAP_X + 100 * len(targets))
    height = max((box.y for box in boxes), default=0) + _HEIGHT + _GAP_Y
    size = f'width="{width}" height="{height}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts += [f'<rect {size} fill="white"/>']
    for i, target in enumerate(targets):
        parts += [f'<rect x="{_GAP_X + 100 * i}" y="12" width="16" height="16" fill="{colours[target]}"/>']
        parts += [f'<text x="{_GAP_X + 100 * i + 22}" y="24">{_text(target)}</text>']
    parts += [_edge(source, box) for box in boxes for source in box.sources]
    return "\n".join([*parts, *(_drawn(box, colours[box.target]) for box in boxes), "</svg>", ""])


def _boxes(graph: Graph, box_of: dict[Value, _Box]) -> Iterator[_Box]:
    for node in graph.nodes:
        sources = [box_of[value] for value in node.inputs if value in box_of]
        if node.bodies:
            yield (entry := _Box(node.op, node.label, "", sources))
            sources = [entry]
            for body in node.bodies:
                box_of.update(dict.fromkeys(body.inputs, entry))
                yield from _boxes(body, box_of)
                sources += [box_of[value] for value in body.outputs if value in box_of]
        yield (box := _Box(_title(node), ", ".join(map(str, node.origins)), node.target or "", sources))
        box_of.update(dict.fromkeys(node.outputs, box))


def _title(node: Node) -> str:
    return f"end of {node.op}" if node.bodies else f"{node.op} ({node.kernel.__name__})" if node.kernel else node.op


def _lay_out(boxes: list[_Box]) -> None:
    """Each box goes a row below its sources, in the free column nearest to theirs."""
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
        box.column = min((source.column for source in box.sources), default=0)
        while box.column in taken[box.row]:
            box.column += 1
        taken[box.row].add(box.column)


def _text(text: str, most: int = 2000) -> str:
    shown = "".join(character if character.isprintable() else "?" for character in text)
    return html.escape(shown if len(shown) <= most else shown[: most - 1] + "…")


def _edge(source: _Box, box: _Box) -> str:
    x1, y1, x2, y2 = source.x + _WIDTH // 2, source.y + _HEIGHT, box.x + _WIDTH // 2, box.y
    bow = _WIDTH * 7 // 8 if box.row > source.row + 1 and x1 == x2 else 0  # round the boxes in between
    curve = f"M{x1} {y1} C{x1 + bow} {y1 + _GAP_Y // 2} {x2 + bow} {y2 - _GAP_Y // 2} {x2} {y2}"
    return f'<path d="{curve}" fill="none" stroke="#6b7280"/>'


def _drawn(box: _Box, colour: str) -> str:
    return (
        f'<g transform="translate({box.x} {box.y})"><title>{_text(f"{box.title}: {box.subtitle}")}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="{colour}" stroke="#374151"/>'
        f'<text x="8" y="18" font-weight="bold">{_text(box.title, 30)}</text>'
        f'<text x="8" y="35" font-size="11">{_text(box.subtitle, 35)}</text></g>'
    )
