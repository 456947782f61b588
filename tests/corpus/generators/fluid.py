"""The *_fluid models.   python fluid.py OUT_FOLDER [name ...]

Needs Python 3.7 with paddlepaddle 1.8.5, and paddlelite 2.12 for `grnn`:
Paddle has no search_grnn, so Paddle-Lite's x86 kernel gives that model's outputs.
"""

import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
from paddle import fluid
from paddle.fluid import layers
from paddle_lite import run_paddle_lite
from scrub import scrub


def floats(*shape):
    return lambda rng: (
        (rng.randn(*shape) + 0.5 * rng.randn(*shape[:2], *[1] * (len(shape) - 2))).astype("float32"),
        [],
    )


def ints(high, *shape):
    return lambda rng: (rng.randint(0, high, shape).astype("int64"), [])


def fixed(value, dtype):
    return lambda rng: (np.array(value, dtype), [])


def words(*lengths):
    offsets = np.cumsum((0, *lengths)).tolist()
    return lambda rng: (rng.randint(0, 50, (offsets[-1], 1)).astype("int64"), [offsets])


def conv_bn(x, c, k=3, stride=1, groups=1, act="relu"):
    return layers.batch_norm(layers.conv2d(x, c, k, stride, k // 2, groups=groups, bias_attr=False), act=act)


def mobilenetv1(image):
    x = conv_bn(image, 8, 3, 2)
    for c, stride in ((16, 2), (24, 2)):
        x = conv_bn(conv_bn(x, x.shape[1], 3, stride, x.shape[1]), c, 1)
    x = layers.dropout(layers.pool2d(x, pool_type="avg", global_pooling=True), 0.2)
    return [layers.fc(x, 10, act="softmax")]


def ssd(image):
    a = conv_bn(conv_bn(conv_bn(image, 8, 3, 2), 12, 3, 2), 16, 3, 2)
    b = conv_bn(a, 24, 3, 2)
    loc, conf, boxes, variances = layers.multi_box_head(
        [a, b], image, 48, 4, [[2.0], [2.0, 3.0]], min_sizes=[10.0, 20.0], max_sizes=[[], 36.0], flip=True
    )
    return [
        layers.detection_output(loc, conf, boxes, variances, nms_threshold=0.45, keep_top_k=20, score_threshold=0.3)
    ]


def segnet(image):
    x = layers.conv2d(layers.pad2d(image, [0, 1, 0, 1], "reflect"), 8, 3, 2)
    x = layers.affine_channel(
        x, layers.create_parameter([8], "float32"), layers.create_parameter([8], "float32", is_bias=True)
    )
    skip = layers.hard_swish(layers.lrn(x, alpha=0.1))
    x = layers.shuffle_channel(conv_bn(skip, 12, 3, 2, 2), 2)
    gate = layers.hard_sigmoid(layers.fc(layers.pool2d(x, pool_type="avg", global_pooling=True), 12))
    x = layers.prelu(layers.elementwise_mul(x, gate, axis=0), "channel")
    ups = [
        layers.resize_bilinear(x, scale=2),
        layers.resize_nearest(x, scale=2),
        layers.resize_bilinear(x, scale=2, align_corners=False),
    ]
    x = layers.conv2d(layers.sums(ups), 8, 1) + skip
    return [layers.conv2d_transpose(layers.relu6(x), 3, filter_size=2, stride=2, act="sigmoid")]


def ernie(ids, mask):
    def heads(t):
        return layers.transpose(layers.reshape(t, [0, 0, 2, 8]), [0, 2, 1, 3])

    x = layers.dropout(
        layers.layer_norm(layers.embedding(ids, [50, 16]), begin_norm_axis=2),
        0.1,
        dropout_implementation="upscale_in_train",
    )
    bias = layers.stack(
        [layers.scale(layers.matmul(mask, mask, transpose_y=True), 1e4, -1.0, bias_after_scale=False)] * 2, axis=1
    )
    q, k, v = [heads(layers.fc(x, 16, num_flatten_dims=2)) for _ in range(3)]
    mixed = layers.matmul(layers.softmax(layers.matmul(q, k, transpose_y=True, alpha=8**-0.5) + bias), v)
    x = layers.layer_norm(
        x + layers.fc(layers.reshape(layers.transpose(mixed, [0, 2, 1, 3]), [0, 0, 16]), 16, 2), begin_norm_axis=2
    )
    x = layers.layer_norm(x + layers.fc(layers.fc(x, 32, 2, act="gelu"), 16, 2), begin_norm_axis=2)
    return [layers.fc(layers.squeeze(layers.slice(x, [1], [0], [1]), [1]), 16, act="tanh"), layers.reduce_sum(x)]


def lac(ids):
    x = layers.scale(layers.embedding(ids, [50, 12]), 8.0)
    for _ in range(2):
        x = layers.concat([layers.dynamic_gru(layers.fc(x, 30), 10, is_reverse=back) for back in (False, True)], axis=1)
    emission = layers.scale(layers.fc(x, 6), 3.0)
    layers.create_parameter([8, 6], "float32", name="crfw")
    return [emission, layers.crf_decoding(emission, fluid.ParamAttr(name="crfw"))]


def senta(ids):
    x = layers.scale(layers.embedding(ids, [50, 12], padding_idx=0), 8.0)
    conv = layers.sequence_conv(x, 10, 3, act="tanh")
    ahead, _ = layers.dynamic_lstm(layers.fc(x, 40), 40)
    back, _ = layers.dynamic_lstm(layers.fc(x, 40), 40, is_reverse=True, use_peepholes=False)
    weight = layers.sequence_softmax(
        layers.fc(ahead * layers.sequence_expand(layers.sequence_pool(conv, "average"), ahead), 1)
    )
    pooled = [
        layers.sequence_pool(conv, "max"),
        layers.sequence_pool(layers.elementwise_mul(ahead, weight, axis=0), "sum"),
        layers.sequence_first_step(back),
        layers.sequence_last_step(ahead),
        layers.sequence_pool(back, "sqrt"),
    ]
    padded, lengths = layers.sequence_pad(layers.sequence_reverse(conv), layers.fill_constant([1], "float32", 0))
    return [
        layers.fc(layers.concat(pooled, 1), 3, act="softmax"),
        padded,
        layers.sequence_unpad(padded, lengths),
        layers.sequence_concat([ahead, back]),
    ]


def loop(x, steps):
    i = layers.fill_constant([1], "int64", 0)
    states = layers.array_write(x, i)
    going = layers.less_than(i, steps)
    with layers.While(going).block():
        state = layers.fc(layers.array_read(states, i), 8, act="tanh")
        layers.increment(i, in_place=True)
        layers.array_write(state, i, states)
        layers.less_than(i, steps, cond=going)
    return [layers.array_read(states, i), layers.tensor_array_to_tensor(states, axis=1)[0], layers.array_length(states)]


def grnn(ids):
    x = layers.embedding(ids, [50, 12])  # not scaled like the others: Paddle-Lite's scale drops the LoD
    block = x.block
    slots = {
        "X": x,
        "Wi": layers.create_parameter([3, 10, 12], "float32"),
        "Wh": layers.create_parameter([3, 10, 10], "float32"),
    }
    outs = {
        s: block.create_var(name="grnn." + s, dtype="float32", shape=[-1, 10], lod_level=1)
        for s in ("Out", "tmp_buffer", "idx_sorted_by_width", "layout_input")
    }
    # Paddle refuses to append an operator it does not know: write a stand-in and rename it in the saved program.
    block.append_op(type="sum", inputs={"X": [x]}, outputs={"Out": outs["Out"]})
    outs["Out"].desc.set_shape([-1, 10])
    op = block.ops[-1].desc
    for slot, var in slots.items():
        op.set_input(slot, [var.name])
    for slot, var in outs.items():
        op.set_output(slot, [var.name])
    op._set_attr("num_input", 12)
    op._set_attr("num_hidden", 10)
    return [outs["Out"], layers.fc(layers.sequence_last_step(outs["Out"]), 3)]


def run_paddle(folder, feed, params):
    executor, tensors = fluid.Executor(fluid.CPUPlace()), {}
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(str(folder), executor, params_filename=params)
        for name, (value, lod) in feed.items():
            tensors[name] = fluid.LoDTensor()
            tensors[name].set(value, fluid.CPUPlace())
            tensors[name].set_lod(lod)
        return [(np.array(t), t.lod()) for t in executor.run(program, tensors, fetches, return_numpy=False)]


def randomise(program, rng):
    for p in program.all_parameters():
        shape = tuple(p.shape)
        if ".b_" in p.name or (p.name.startswith("batch_norm") and p.name.endswith(".w_1")):
            value = 0.2 * rng.randn(*shape)
        elif len(shape) == 1:
            value = rng.uniform(0.6, 1.3, shape)
        else:
            value = 1.4 * rng.randn(*shape) / np.sqrt({2: shape[0], 3: shape[-1]}.get(len(shape), np.prod(shape[1:])))
        fluid.global_scope().find_var(p.name).get_tensor().set(value.astype("float32"), fluid.CPUPlace())


def export(root, name, build, params, inputs):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    folder = Path(root) / (name + "_fluid")
    shutil.rmtree(folder, ignore_errors=True)
    feeds = [{k: v[case](rng) for k, v in inputs.items()} for case in (1, 2, 1)]
    program, startup, executor = fluid.Program(), fluid.Program(), fluid.Executor(fluid.CPUPlace())
    with fluid.program_guard(program, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        outs = build(*[fluid.data(k, inputs[k][0], str(v.dtype), len(lod)) for k, (v, lod) in feeds[0].items()])
        executor.run(startup)
        randomise(program, rng)
        fluid.io.save_inference_model(str(folder), list(inputs), outs, executor, params_filename=params)
    scrub(folder / "__model__", fluid.proto.framework_pb2, {"sum": "search_grnn"} if name == "grnn" else None)
    if name == "grnn":
        # Its output LoD is not reliable.
        results = [[(value, []) for value, _ in run_paddle_lite(folder, feed)] for feed in feeds]
    else:
        results = [run_paddle(folder, feed, params) for feed in feeds]

    for file, feed, result in zip(("case.npz", "case2.npz"), feeds, results):
        arrays = {}
        for key, lod_key, items in (("in", "lod", feed.items()), ("out", "outlod", enumerate(result))):
            for k, (value, lod) in items:
                assert np.isfinite(value).all()
                arrays[f"{key}:{k}"] = value
                arrays.update({f"{lod_key}:{k}:{i}": np.array(level, "int64") for i, level in enumerate(lod)})
        np.savez(folder / file, **arrays)
    a, b = results[0][0][0], results[2][0][0]
    moved = 1.0 if a.shape != b.shape else np.abs(a - b).max() / np.abs(a).max()
    assert a.std() > 0 and moved > 0.02, f"{name} barely depends on its input ({moved})"
    print(f"{folder.name:20} moved {moved:.2f}", [(v.shape, lod) for v, lod in results[0]])


WORDS = {"ids": ([-1, 1], words(5, 2, 7), words(1, 9, 4, 4))}
MODELS = {  # name: (builder, combined parameter file or None for one file each, inputs)
    "mobilenetv1": (mobilenetv1, None, {"image": ([-1, 3, 32, 32], floats(2, 3, 32, 32), floats(1, 3, 32, 32))}),
    "ssd": (ssd, "__params__", {"image": ([-1, 3, 48, 48], floats(2, 3, 48, 48), floats(1, 3, 48, 48))}),
    "segnet": (segnet, "__params__", {"image": ([-1, 3, 24, 32], floats(2, 3, 24, 32), floats(1, 3, 24, 32))}),
    "ernie": (
        ernie,
        "__params__",
        {
            "ids": ([-1, 8, 1], ints(50, 2, 8, 1), ints(50, 1, 8, 1)),
            "mask": ([-1, 8, 1], fixed([[[1]] * 8, [[1]] * 5 + [[0]] * 3], "float32"), fixed([[[1]] * 8], "float32")),
        },
    ),
    "lac": (lac, None, WORDS),
    "senta": (senta, "__params__", WORDS),
    "loop": (
        loop,
        "__params__",
        {"x": ([-1, 8], floats(2, 8), floats(3, 8)), "steps": ([1], fixed([3], "int64"), fixed([0], "int64"))},
    ),
    "grnn": (grnn, "__params__", WORDS),
}

if __name__ == "__main__":
    for model in sys.argv[2:] or MODELS:
        export(sys.argv[1], model, *MODELS[model])
