"""The losses that models also use as scores at inference."""

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.formulas import square
from lite_paddle.converters.common import affine, less, log_softmax, widened
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


@converts("bce_loss", pir="bce_loss(X Label)")
def binary_cross_entropy(b: GraphBuilder, op: Operation) -> Value:
    x, label = op.input(), op.input("Label")
    log_yes, log_no = (b.clip(b.unary("log", p), -100, None) for p in (x, b.sub(1, x)))
    return b.sub(b.mul(b.sub(label, 1), log_no), b.mul(label, log_yes))


@converts("sigmoid_cross_entropy_with_logits", pir="sigmoid_cross_entropy_with_logits(X Label pos_weight)")
def logit_cross_entropy(b: GraphBuilder, op: Operation) -> Value:
    x, label = op.input(), op.input("Label")
    if op.has("pos_weight"):
        op.refuse("pos_weight", "a tensor")
    is_counted = b.binary("not_equal", label, op.number("ignore_index", -100))
    loss = b.where(is_counted, b.sub(b.unary("softplus", x), b.mul(x, label)), 0)
    if not op.flag("normalize"):
        return loss
    loss = widened(b, loss)
    return b.cast(
        b.div(loss, b.clip(b.reduce("sum", b.cast(is_counted, loss.dtype), range(x.rank)), 1e-5, None)), x.dtype
    )


@converts("huber_loss", pir="huber_loss(X Y)", outputs="Out Residual")
def huber_loss(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    residual, delta = b.sub(op.input("Y"), op.input()), op.number("delta")
    size = b.unary("abs", residual)
    linear = affine(b, size, delta, -0.5 * delta**2)
    return b.where(less(b, delta, size), linear, b.mul(square(b, residual), 0.5)), residual


@converts("softmax_with_cross_entropy", pir="cross_entropy_with_softmax(Logits Label)", outputs="Softmax Loss")
def cross_entropy(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    x, label = op.input("Logits"), op.input("Label")
    axis = ops.resolve_axis(op.integer("axis", -1), x.rank)
    logs = log_softmax(b, x, axis) if op.flag("use_softmax", True) else b.unary("log", x)
    if op.flag("soft_label"):
        picked = b.reduce("sum", b.mul(logs, label), [axis], keep_dims=True)
    else:
        ignored = b.binary("equal", label, op.integer("ignore_index", -100))
        picked = b.where(ignored, 0, b.apply(ops.TakeAlongAxisParam(axis), logs, b.where(ignored, 0, label)))
    return b.unary("exp", logs), b.unary("negative", picked)
