"""Operators that only Paddle-Lite has. Paddle 1 writes the program, and Paddle-Lite 2.12's x86 kernels run it."""

from building import case, weight
from paddle import fluid
from paddle.fluid.proto import framework_pb2
from paddle_lite import run_paddle_lite


def foreign(kind, inputs, outputs="Out", **attributes):
    """Paddle refuses to append an operator that it does not know, so this writes a stand-in, for `run` to rename."""
    block = fluid.default_main_program().global_block()
    results = {slot: block.create_var(dtype="float32", shape=[-1, -1], lod_level=1) for slot in outputs.split()}
    block.append_op(
        type="assign", inputs={"X": next(iter(inputs.values()))}, outputs={"Out": results[outputs.split()[0]]}
    )
    op = block.ops[-1].desc
    op.set_input("X", [])
    op.set_output("Out", [])
    for slot, variable in inputs.items():
        op.set_input(slot, [variable.name])
    for slot, variable in results.items():
        op.set_output(slot, [variable.name])
    for name, value in {**attributes, "real_type": kind}.items():
        op._set_attr(name, str(value) if isinstance(value, bool) else value)  # it would store a flag as an integer
    return list(results.values())


def run(folder, feed):
    program = framework_pb2.ProgramDesc.FromString((folder / "__model__").read_bytes())
    for op in program.blocks[0].ops:
        for flag in [attribute for attribute in op.attrs if attribute.s in ("False", "True")]:
            flag.type, flag.b = framework_pb2.BOOLEAN, flag.s == "True"
        for attribute in [attribute for attribute in op.attrs if attribute.name == "real_type"]:
            op.type = attribute.s
            op.attrs.remove(attribute)
            for slots in (op.inputs, op.outputs):
                for slot in [slot for slot in slots if not slot.arguments]:
                    slots.remove(slot)
    (folder / "__model__").write_bytes(program.SerializeToString())
    return [(value, []) for value, _ in run_paddle_lite(folder, feed)]  # its output LoD is not reliable


def on_paddle_lite(build):
    build.run = run
    return case()(build)


def padded(words):
    return foreign("search_group_padding", {"X": words}, "Out_emb_padding Out_new Out_padding", pad_id=5)


@on_paddle_lite
def search_fc(words):
    return [
        foreign("search_fc", {"X": words, "W": weight(3, 6), "b": weight(3)}, out_size=3),
        foreign("search_seq_fc", {"X": words, "W": weight(2, 6), "b": weight(2)}, out_size=2, has_bias=True),
    ]


@on_paddle_lite
def search_group_padding(words):
    return padded(words)


@on_paddle_lite
def search_attention(words):
    rows, source, marks = padded(words)
    scratch = "Out _a_addr _b_addr _c_addr"
    scores = foreign(
        "search_aligned_mat_mul", {"X": rows, "Y": rows}, scratch, transpose_X=False, transpose_Y=True, alpha=0.2
    )[0]
    masked = foreign("search_attention_padding_mask", {"X": scores, "Y": marks}, "Out pad_begin", pad_id=5, mask=-9.0)[
        0
    ]
    weights = foreign("search_seq_softmax", {"X": masked}, "Out Out_log")[0]
    mixed = foreign(
        "search_aligned_mat_mul", {"X": weights, "Y": rows}, scratch, transpose_X=False, transpose_Y=False, alpha=1.0
    )[0]
    return masked, foreign("search_seq_depadding", {"Pad": mixed, "Src": source})


@on_paddle_lite
def sequence_arithmetic(words, others):
    kinds = ("sequence_arithmetic", 1), ("search_seq_arithmetic", 2), ("sequence_arithmetic", 3)
    return [foreign(kind, {"X": words, "Y": others}, op_type=number) for kind, number in kinds]


@on_paddle_lite
def search_grnn(words):
    inputs = {"X": words, "Wi": weight(3, 5, 6), "Wh": weight(3, 5, 5)}
    return foreign("search_grnn", inputs, "Out tmp_buffer idx_sorted_by_width layout_input", num_input=6, num_hidden=5)[
        0
    ]
