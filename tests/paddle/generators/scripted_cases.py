"""Python code as models write it, turned into a program by `paddle.jit.save`. For Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import case


def list_appended_in_a_loop(steps):
    state, history = paddle.zeros_like(steps[0]), []
    for i in range(paddle.shape(steps)[0]):
        state = paddle.tanh(state + steps[i])
        history.append(state)
    return paddle.stack(history, 1), paddle.concat(history), history[-1], history[1]


def list_filled_before_a_loop(matrix, index):
    items = [matrix, matrix * 2]
    for _ in range(index[0]):
        items.append(items[-1] + items[-2])
    last = items.pop()
    return last, paddle.stack(items)


def list_popped_after_a_loop(matrix, index):
    items = []
    for i in range(index[0] + 2):
        items.append(matrix * i.astype("float32"))
    first = items.pop(0)
    items.pop()
    return first, paddle.concat(items), paddle.concat(items[:2])


def loop_over_a_tensor(matrix):
    total = paddle.zeros([6])
    for i, row in enumerate(matrix):
        if row[0] < 0:
            continue
        total = total + row * i.astype("float32")
    return total


def greedy_decoding_until_all_end(matrix):
    tokens = paddle.zeros([paddle.shape(matrix)[0], 1], "int64")
    for _ in range(paddle.full([], 9, "int64")):
        length = paddle.shape(tokens)[1]
        mask = paddle.triu(paddle.full([length, length], -1e4), 1)
        states = F.softmax(mask) @ F.one_hot(tokens, 6)
        chosen = paddle.argmax(matrix - 9 * states[:, -1], 1)
        tokens = paddle.concat([tokens, chosen.unsqueeze(1)], 1)
        if (tokens == 3).any(-1).all():
            break
    return tokens


def table_decoding_into_a_buffer(matrix, index):
    scores = paddle.zeros([paddle.shape(matrix)[0], 6, 6])
    ids = paddle.zeros([paddle.shape(matrix)[0], 6], "int64")
    previous = paddle.zeros([paddle.shape(matrix)[0]], "int32")
    i = paddle.zeros([], "int64")
    for i in range(paddle.full([], 6, "int64")):
        step = matrix - 5 * F.one_hot(previous, 6)
        previous = step.argmax(1, dtype="int32")
        scores[:, i, :] = step
        ids[:, i] = previous.astype("int64")
        if i >= index[0]:
            break
    return scores[:, : i + 1], ids


def early_return(x, index):
    if index > 2:
        return x * 2
    y = x - 1
    if y.mean() > 100:
        return -y
    return y


def variable_set_on_one_side(x, index):
    y = x
    if index < 2:
        extra = x.exp()
        y = y + extra
    return y


def no_detections_branch(boxes, scores, factor):
    kept = paddle.nonzero(scores[0, 0] > factor).flatten()
    if paddle.shape(kept)[0] == 0:  # noqa: SIM108 (the statement is what Paddle exports as a branch)
        result = paddle.full([1, 4], -1.0)
    else:
        result = paddle.gather(boxes[0], kept)
    return result


def loop_over_images(rois, roi_counts):
    parts, start = [], paddle.zeros([], "int32")
    for i in range(paddle.shape(roi_counts)[0]):
        own = rois[start : start + roi_counts[i]]
        parts.append(own - own.mean(0))
        start = start + roi_counts[i]
    return paddle.concat(parts)


def shape_arithmetic(image):
    c, h, w = 4, paddle.shape(image)[2], paddle.shape(image)[3]
    padded = F.pad(image, paddle.stack([w * 0, (4 - w % 4) % 4, h * 0, (4 - h % 4) % 4]).astype("int32"))
    rows, columns = padded.shape[2] // 4, padded.shape[3] // 4
    windows = padded.reshape([-1, c, rows, 4, columns, 4]).transpose([0, 2, 4, 3, 5, 1]).reshape([-1, 16, c])
    half = (paddle.shape(image)[2:].astype("float32") * 0.5).astype("int32")
    return windows, F.interpolate(image, half), image.flatten(2) / paddle.cast(h * w, "float32") ** 0.5


def shifted_window_mask(image):
    mask = paddle.zeros([1, paddle.shape(image)[2], paddle.shape(image)[3], 1])
    spans, count = (slice(0, -4), slice(-4, -2), slice(-2, None)), 0
    for rows in spans:
        for columns in spans:
            mask[:, rows, columns, :] = count
            count += 1
    return mask, paddle.roll(image, (-2, -2), (2, 3))


def updates_in_place(x):
    z = x * 1.0
    before = z + 0.0
    z.add_(before.flip(1))
    z.scale_(2.0)
    z[:, 0] += 1
    z[z > 3] = 3
    z.clip_(-4, 9)
    return before, z, F.relu_(z - 1).reshape_([0, -1])


def assertion(x):
    assert x.abs().min() >= 0
    return x + 1


# The other Paddle fails on these.
ONLY_IN = {"loop_over_images": ["legacy"], "list_filled_before_a_loop": ["pir"]}

# Not by decorator, as Paddle would translate that too.
for function in [item for item in globals().values() if getattr(item, "__module__", None) == __name__]:
    case(*ONLY_IN.get(function.__name__, ()))(function)
