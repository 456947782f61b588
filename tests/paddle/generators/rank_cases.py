"""Python code in which a rank depends on the input, turned into a program by `paddle.jit.save`. For Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import case


def squeeze_without_axes(x):
    return F.softmax(paddle.squeeze(x.mean(2, keepdim=True)), axis=0)


def squeeze_of_a_batch_that_may_be_larger(x):
    return F.softmax(paddle.squeeze(x, 0), axis=0)


def squeeze_in_a_loop(matrix):
    total = paddle.zeros([6])
    for i in range(paddle.shape(matrix)[0]):
        total = total + paddle.squeeze(matrix[: i + 1]).max(0)
    return total


def marker_of_another_rank(x, index):
    if index > 2:  # noqa: SIM108 (the statement is what Paddle exports as a branch)
        y = paddle.full([1, 1, 1, 1], -1.0)
    else:
        y = F.sigmoid(x)
    return y, y * 2


def marker_of_another_type(factor, index):
    if index > 2:  # noqa: SIM108
        y = paddle.full([1], -1, "int64")
    else:
        y = factor
    return y.astype("float32")


def loop_that_may_leave_its_marker(x, index):
    y = paddle.full([1], -1.0)
    for i in range(index[0] - 1):
        y = x * (i.astype("float32") + 2)
    return y + 1


def sum_that_starts_as_a_scalar(steps):
    total = paddle.zeros([])
    for i in range(paddle.shape(steps)[0]):
        total = total + steps[i]
    return total


def slice_of_one_element_as_a_size(x, roi_counts):
    rows = []
    for i in range(paddle.shape(roi_counts)[0]):
        rows.append(paddle.expand(x[i : i + 1, :, 0], [roi_counts[i : i + 1], 4]))
    return paddle.concat(rows)


# Paddle 3 fails on these.
ONLY_LEGACY = [marker_of_another_rank, marker_of_another_type, slice_of_one_element_as_a_size]

for function in [item for item in globals().values() if getattr(item, "__module__", None) == __name__]:
    case(*["legacy"] * (function in ONLY_LEGACY))(function)
