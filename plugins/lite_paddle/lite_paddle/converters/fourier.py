"""Fourier transforms, and the complex tensors around them."""

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import pick
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


def _parts(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    x = op.binding()
    return x.value, x.imaginary or b.full(x.value.shape, 0, x.value.dtype)


def _transformed(b: GraphBuilder, op: Operation, axes: list[int], *parts: Value) -> tuple[Value, ...]:
    norm = op.choice("normalization", ("backward", "forward", "ortho"))
    return b.apply_all(
        paddle_ops.numeric.FourierParam(tuple(axes), norm, op="fft" if op.flag("forward") else "ifft"), *parts
    )


@converts("fft_c2c fft_r2c", pir="fft_c2c fft_r2c(X)")
def to_complex(b: GraphBuilder, op: Operation) -> Binding:
    axes = op.integers("axes")
    real, imaginary = _transformed(b, op, axes, *_parts(b, op))
    if op.flag("onesided"):
        real, imaginary = (b.narrow(part, axes[-1], 0, part.shape[axes[-1]] // 2 + 1) for part in (real, imaginary))
    return Binding(real, imaginary=imaginary)


@converts("fft_c2r", pir="fft_c2r(X)")
def to_real(b: GraphBuilder, op: Operation) -> Value:
    """The input is half of a spectrum. Doubling the terms whose mirror images are missing gives the same real part."""
    parts, axes = _parts(b, op), op.integers("axes")
    last, rank = ops.resolve_axis(axes[-1], parts[0].rank), parts[0].rank
    size = op.integer("last_dim_size", 0) or 2 * (parts[0].shape[last] - 1)

    def full_spectrum(part: Value) -> Value:
        first, mirrored, middle = b.split(
            b.narrow(part, last, 0, size // 2 + 1), last, [1, (size - 1) // 2, 1 - size % 2]
        )
        half = b.concat([first, b.mul(mirrored, 2), middle], last)
        return b.pad(half, [0] * rank, [size - half.shape[last] if axis == last else 0 for axis in range(rank)])

    return _transformed(b, op, axes, *map(full_spectrum, parts))[0]


@converts("real imag", pir="real imag(X)")
def part(b: GraphBuilder, op: Operation) -> Value:
    return _parts(b, op)[op.type == "imag"]


@converts("as_real", pir="as_real(X)")
def as_pairs(b: GraphBuilder, op: Operation) -> Value:
    return b.stack(_parts(b, op), -1)


@converts("as_complex", pir="as_complex(X)")
def from_pairs(b: GraphBuilder, op: Operation) -> Binding:
    return Binding(pick(b, op.input(), -1, 0), imaginary=pick(b, op.input(), -1, 1))
