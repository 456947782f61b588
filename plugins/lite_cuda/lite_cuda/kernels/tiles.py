"""The shapes of gemm.cu's tiles, and the rule that picks one from the sizes and the GPU."""

from __future__ import annotations

import attrs

from lite_core.sizes import Dim, ceil_div, less
from lite_cuda.device import Chip
from lite_cuda.launches import Variant

_UNKNOWN_COLUMNS, _UNKNOWN_PANELS = 64, 4


@attrs.frozen
class Problem:
    """`groups` products of rows x depth by depth x columns. The depth is `panels` of `chunks` x 16 bytes."""

    groups: Dim
    rows: Dim
    columns: Dim
    panels: Dim
    chunks: int
    has_tensor_cores: bool
    vector: int
    """The most columns that can be stored at once."""


@attrs.frozen
class Tile:
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    teams: int
    ahead: int

    @property
    def threads(self) -> int:
        return 32 * self.teams * (self.rows // self.warp_rows) * (self.columns // self.warp_columns)

    def shared_bytes(self, problem: Problem) -> int:
        buffers = (self.ahead + 1) * self.teams
        if isinstance(problem.panels, int):
            buffers = min(buffers, problem.panels)
        pipeline = buffers * (self.rows + self.columns) * problem.chunks * 16
        return max(pipeline, self.teams * self.rows * (self.columns + 8) * 4)

    def variant(self, problem: Problem, when: Dim = 1) -> Variant:
        constants = {
            "TILE_ROWS": self.rows,
            "TILE_COLUMNS": self.columns,
            "WARP_ROWS": self.warp_rows,
            "WARP_COLUMNS": self.warp_columns,
            "TEAMS": self.teams,
            "AHEAD": self.ahead,
            "VECTOR": min(problem.vector, max(self.rows * self.columns // self.threads, 2)),
        }
        resident = 2 if self.threads >= 256 else 3
        return Variant(self.count(problem), self.threads, constants, self.shared_bytes(problem), when, resident)

    def count(self, problem: Problem) -> Dim:
        return problem.groups * ceil_div(problem.rows, self.rows) * ceil_div(problem.columns, self.columns)


def variants_for(problem: Problem, chip: Chip) -> list[Variant]:
    """From large tiles to small. The largest runs that still gives every multiprocessor work."""
    ladder = _ladder(problem, chip)
    return [tile.variant(problem, less(int(share * chip.multiprocessors), tile.count(problem))) for tile, share in ladder]


def _ladder(problem: Problem, chip: Chip) -> list[tuple[Tile, float]]:
    columns = problem.columns if isinstance(problem.columns, int) else _UNKNOWN_COLUMNS
    panels = problem.panels if isinstance(problem.panels, int) else _UNKNOWN_PANELS
    shapes = [(64, 64, 32, 32, 1, 0.9), (32, 32, 16, 16, 2, 0.7)]
    if panels >= 2 and columns >= 64:
        shapes.insert(0, (128, 128, 64, 32, 1, 1.4))
    if panels >= 6:
        shapes.append((16, 16, 16, 16, 8, 0))
    ladder = []
    for rows, widest, warp_rows, warp_columns, teams, share in shapes:
        width = _width(columns, widest)
        if width < widest and rows == 128:
            warp_rows = 32
        elif width < widest and rows == 64:
            rows = 128
        tile = Tile(rows, width, warp_rows, min(warp_columns, width), teams if panels >= 2 * teams or teams == 8 else 1, 1)
        ladder.append((deepened(tile, problem, chip), share))
    return ladder


def _width(columns: int, widest: int) -> int:
    """The widest power of two that wastes no more than a quarter."""
    width = widest
    while width > 8 and (width >= 2 * columns or (width > 32 and 3 * -(-columns // width) * width > 4 * columns)):
        width //= 2
    return width


def deepened(tile: Tile, problem: Problem, chip: Chip, budget: int = 100 << 10) -> Tile:
    """Load as far ahead as leaves room for a second block, which may be the next kernel's."""
    steps = ceil_div(problem.panels, tile.teams) if isinstance(problem.panels, int) else 2
    for ahead in range(min(max(int(steps), 1), 4 if tile.rows >= 64 else 8), 0, -1):
        deeper = attrs.evolve(tile, ahead=ahead)
        if deeper.shared_bytes(problem) <= min(budget, chip.shared_bytes):
            return deeper
    if deeper.shared_bytes(problem) <= chip.shared_bytes:
        return deeper
    return deepened(attrs.evolve(tile, rows=tile.rows // 2, warp_rows=tile.warp_rows // 2), problem, chip, budget)
