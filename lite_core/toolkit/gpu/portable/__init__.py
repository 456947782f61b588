"""Kernels whose planning and source serve both CUDA and OpenCL. `c/README.md` describes the language of the sources."""

from __future__ import annotations

import attrs

from lite_core.backend import Kernel
from lite_core.toolkit.gpu.portable import indexing, norms, sampling, selection, sorting

_KERNELS = (
    *(sorting.TopK, indexing.Take, indexing.Scatter, indexing.ScatterReduce),
    *(sampling.RoiAlign, sampling.ChannelsLastRoiAlign, sampling.GridSample, sampling.StridedGridSample),
    *(sampling.DeformConv, sampling.DeformedPatches),
    *(selection.BoundedNonzero, selection.GreedyNms, selection.MatrixNms),
    *(norms.GroupMoments, norms.LongLayerNorm),
)


def portable_kernels(target: str) -> list[type[Kernel]]:
    """These kernels for a target whose commands are `PortableEngines`."""

    def for_target(base: type[Kernel]) -> type[Kernel]:
        members = {"__doc__": base.__doc__, "__module__": base.__module__}
        return type(base.__name__, (base,), members, place=attrs.evolve(base.place, target=target))

    return list(map(for_target, _KERNELS))
