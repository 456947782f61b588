"""The kernels of the `cpu` target. The toolkit makes the simpler ones from the engines in `commands`."""

from lite_core import Kernel
from lite_core.toolkit.kernels import standard_kernels
from lite_cpu.kernels import images, indexing, integers, packed, products, ranges, sampling, selection, sequences

KERNELS: list[type[Kernel]] = [
    *standard_kernels("cpu"),
    *images.KERNELS,
    *indexing.KERNELS,
    *integers.KERNELS,
    *packed.KERNELS,
    *products.KERNELS,
    *ranges.KERNELS,
    *sampling.KERNELS,
    *selection.KERNELS,
    *sequences.KERNELS,
]
