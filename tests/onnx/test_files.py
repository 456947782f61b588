"""Files: how weights are stored, where they may lie, and what damage does."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved

W = np.arange(6, dtype=np.float32).reshape(2, 3)
X = np.ones((2, 3), np.float32)


def adding(**weights):
    return parsed("(float[n,3] x) => (float y) { y = Add(x, w) }", **weights)


def with_external_weight(folder, **entries):
    model = adding()
    weight = model.graph.initializer.add(name="w", dims=W.shape, data_type=TensorProto.FLOAT, data_location=1)
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    return saved(model, folder)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"])
@pytest.mark.parametrize("raw", [True, False])
def test_every_type_is_read_from_bytes_and_from_lists(tmp_path, dtype, raw):
    kind = np.dtype(dtype)
    values = np.array([np.iinfo(kind).min, 1, np.iinfo(kind).max] if kind.kind in "iu" else [-1.5, 0, 3], kind)
    code = helper.np_dtype_to_tensor_dtype(kind)
    weight = helper.make_tensor("w", code, [3], values.tobytes() if raw else values, raw=raw)
    graph = helper.make_graph([], "test", [], [helper.make_tensor_value_info("w", code, [3])], [weight])
    [y] = lite.load(saved(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), tmp_path)).run()
    np.testing.assert_array_equal(y, values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_weight_is_filled_in(tmp_path, indices):
    model = adding()
    values = onnx.numpy_helper.from_array(np.array([7, 9], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert lite.load(saved(model, tmp_path)).run(X)[0].tolist() == [[1, 8, 1], [1, 1, 10]]


def test_a_bfloat16_weight_may_be_cast_but_not_computed_with(tmp_path):
    model = parsed("() => (float y) <bfloat16[2] w = {16320, 49216}> { y = Cast<to=1>(w) }")
    assert lite.load(saved(model, tmp_path)).run()[0].tolist() == [1.5, -3]
    model = parsed("() => (float y) <bfloat16[2] w = {16320, 49216}> { s = Exp(w) y = Cast<to=1>(s) }")
    with pytest.raises(lite.UnsupportedError, match="type bfloat16"):
        lite.load(saved(model, tmp_path))


def test_a_weight_that_is_also_listed_as_an_input_is_no_input(tmp_path):
    model = parsed("(float[2,3] w, float[2,3] x) => (float y) { y = Add(x, w) }", w=W)
    assert [port.name for port in check(saved(model, tmp_path), [X]).inputs] == ["x"]


def test_nodes_may_be_listed_out_of_order(tmp_path):
    check(saved(parsed("(float[n,3] x) => (float y) { y = Sub(b, a) b = Exp(a) a = Neg(x) }"), tmp_path), [X])


def test_a_model_is_recognised_by_content_and_found_in_its_folder(tmp_path):
    folder = tmp_path / "我的 模型"
    folder.mkdir()
    assert lite.load(saved(adding(w=W), folder, "weights.dat")).inputs[0].shape == ("n", 3)
    saved(adding(w=W), folder)
    assert lite.load(folder).inputs[0].name == "x"
    saved(adding(w=W), folder, "other.onnx")
    with pytest.raises(lite.ModelError, match=r"several models \(model.onnx, other.onnx\)"):
        lite.load(folder)


def test_the_file_may_be_overwritten_while_the_predictor_lives(tmp_path):
    predictor = lite.load(saved(adding(w=W), tmp_path), target="host")
    (tmp_path / "model.onnx").write_bytes(b"")
    np.testing.assert_array_equal(predictor.run(X)[0], X + W)


@pytest.mark.parametrize("offset", [0, 64, 3])
def test_external_weights_are_read_at_their_offset(tmp_path, offset):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/all.bin").write_bytes(bytes(offset) + W.tobytes() + b"more")
    check(with_external_weight(tmp_path, location="weights/all.bin", offset=offset, length=W.nbytes), [X])


def test_an_external_length_of_zero_means_the_whole_tensor(tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(8) + W.tobytes() + b"more")
    check(with_external_weight(tmp_path, location="w.bin", offset=8, length=0), [X])


def test_external_data_is_found_in_attributes_branches_and_functions(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20, "my" : 1]>
        g (bool c) => (float[2] y) {
            y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Neg(w) },
                       else_branch = e () => (float[2] b) { b = my.Pair() }> }
        <domain: "my", opset_import: ["" : 20]> Pair () => (p) { p = Constant<value = float[2] {3, 4}>() }""")
    for tensor in (model.graph.node[0].attribute[0].g.initializer[0], model.functions[0].node[0].attribute[0].t):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0, convert_attribute=True)
    assert (tmp_path / "w.bin").stat().st_size >= 16
    predictor = lite.load(path)
    assert [predictor.run(np.array(c))[0].tolist() for c in (True, False)] == [[-1, -2], [3, 4]]


@pytest.mark.parametrize(
    "location", ["../secret", "{outside}/secret", "a/../../secret", "..\\secret", "link", "up/secret"]
)
def test_external_weights_must_lie_in_the_models_folder(tmp_path, location):
    W.tofile(tmp_path / "secret")
    path = with_external_weight(tmp_path / "model", location=location.format(outside=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "secret")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(lite.ModelError, match=r'weight "w".*outside the model\'s folder'):
        lite.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "missing from"),
        ({"location": "."}, "missing from"),
        ({"location": "x" * 5000}, "missing from"),
        ({"location": "w.bin", "offset": 4}, "ends at byte 28 of 'w.bin', which has 24"),
        ({"location": "w.bin", "offset": -4}, "offset or length"),
        ({"location": "w.bin", "length": 8}, "take 24 bytes, not 8"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({}, "location"),
    ],
)
def test_damaged_external_weights_are_explained(tmp_path, entries, message):
    W.tofile(tmp_path / "w.bin")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(lite.ModelError, match=message):
        lite.load(with_external_weight(tmp_path, **entries))


def test_every_truncation_is_refused(tmp_path):
    content = adding(w=W).SerializeToString()
    for length in range(len(content)):
        (tmp_path / "model.onnx").write_bytes(content[:length])
        with pytest.raises(lite.ModelError):
            lite.read_model(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("dims", "error"), [([2**40, 2**40], lite.LimitError), ([2**30], lite.ModelError), ([-2, -3], lite.ModelError)]
)
def test_a_weight_cannot_claim_more_than_it_holds(tmp_path, dims, error):
    model = adding(w=W)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(error, match='weight "w"'):
        lite.load(saved(model, tmp_path))
