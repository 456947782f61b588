import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite


def test_a_tensor_shares_nothing_with_the_arrays_that_go_in_and_out(target):
    source = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensor = lite.Tensor.from_numpy(source).to(lite.Context(target))
    source[...] = -1
    tensor.numpy()[...] = -1
    assert (tensor.shape, tensor.dtype, tensor.target) == ((2, 3), np.float32, target)
    assert tensor.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]


def test_resize_keeps_the_leading_elements_and_zeroes_new_ones(target):
    tensor = lite.Tensor.from_numpy(np.arange(1, 7), lod=[[0, 2, 6]]).to(lite.Context(target))
    assert tensor.lod == [[0, 2, 6]]
    tensor.resize((2, 2))
    assert (tensor.numpy().tolist(), tensor.lod) == ([[1, 2], [3, 4]], [])
    tensor.resize((7,))
    assert tensor.numpy().tolist() == [1, 2, 3, 4, 0, 0, 0]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors_keep_their_shape(target, shape):
    assert lite.Tensor.from_numpy(np.ones(shape, np.int32)).to(lite.Context(target)).numpy().shape == shape


def test_dlpack_shares_memory_both_ways():
    source = np.zeros(4, np.float32)
    tensor = lite.Tensor.from_dlpack(source)
    np.from_dlpack(tensor)[1] = 5
    assert_array_equal(source, [0, 5, 0, 0])


def zeros_on(target):
    return lite.Tensor.from_numpy(np.zeros(3, np.float32)).to(lite.Context(target))


@pytest.mark.parametrize("convert", [np.asarray, functools.partial(np.from_dlpack, device="cpu")])
def test_without_a_copy_numpy_shares_the_memory_or_refuses(target, convert):
    tensor = zeros_on(target)
    if target in ("host", "cpu"):
        convert(tensor, copy=False)[1] = 5
        convert(tensor)[2] = 6
        assert tensor.numpy().tolist() == [0, 5, 6]
    else:
        with pytest.raises((ValueError, BufferError), match="copy"):
            convert(tensor, copy=False)
        assert convert(tensor).tolist() == [0, 0, 0]


@pytest.mark.parametrize("convert", [np.array, functools.partial(np.from_dlpack, device="cpu")])
def test_a_copy_that_numpy_asks_for_shares_nothing(target, convert):
    tensor = zeros_on(target)
    array = convert(tensor, copy=True)
    with tensor.map() as contents:
        contents[1] = 5
    assert array.tolist() == [0, 0, 0]


def test_another_element_type_needs_a_copy(target):
    tensor = zeros_on(target)
    assert np.asarray(tensor, np.float64).dtype == np.float64
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, np.float64, copy=False)


def test_asking_dlpack_for_the_device_downloads_nothing(target, monkeypatch):
    tensor = zeros_on(target)
    monkeypatch.setattr(tensor.device, "read", lambda *_: pytest.fail("it read the tensor"))
    assert tensor.__dlpack_device__() == ((2, 0) if target == "cuda" else (1, 0))


@pytest.mark.parametrize("lod", [[[1, 4]], [[0, 3]], [[0, 3, 2, 4]], [[0, 1.5, 4]], [0, 4], [[]], [[0, 3], [0, 1, 4]]])
def test_a_lod_that_does_not_describe_the_rows_is_refused(lod):
    with pytest.raises(lite.InputError, match="LoD"):
        lite.Tensor.from_numpy(np.zeros((4, 2)), lod=lod)


@pytest.mark.parametrize("source", ["text", [[1, 2], [3]], None, np.zeros(2, complex), np.ma.masked_equal([1, 2], 2)])
def test_what_is_not_an_array_of_real_numbers_is_refused(source):
    with pytest.raises(lite.InputError):
        lite.Tensor.from_numpy(source)


def test_a_tensor_beyond_32_bit_indices_is_refused_before_it_is_allocated():
    with pytest.raises(lite.LimitError, match="elements"):
        lite.Tensor.empty((2**16, 2**15), "uint8")
