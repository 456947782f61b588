"""Independent launches of one kernel become one, as for a detector that goes through its classes in turn."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import ops
from tests.cuda import emulator
from tests.graphs import floats, model_of


def by_class(classes, *, is_chained=False, reads_a_count=False):
    def network(b, scores, boxes):
        picked, floor = [], b.constant(np.zeros(40, np.float32))
        for label in range(classes):
            own = b.binary("elementwise_max", b.reshape(b.narrow(scores, 1, label, 1), (40,)), floor)
            floor = b.mul(own, 0.5) if is_chained else floor
            picked.append(b.gather(boxes, b.apply_all(ops.TopKParam(3), own)[1]))
        joined = b.concat(picked, 0)
        return b.apply(ops.NonzeroParam(), b.binary("greater_than", joined, 0)) if reads_a_count else joined

    return model_of(network, scores=floats(40, classes), boxes=floats(40, 4))


def data(rng, classes):
    return rng.standard_normal((40, classes), np.float32), rng.standard_normal((40, 4), np.float32)


@pytest.mark.parametrize("reads_a_count", [False, True])
def test_the_launches_do_not_grow_with_the_classes(reads_a_count):
    context = emulator.context(emulator.Planner)
    lite.Predictor(by_class(90, reads_a_count=reads_a_count), target=context).warm_up()
    assert [node.rows for node in context.device.graphs[0]][:5] == [90] * 5


@pytest.mark.parametrize(("classes", "is_chained"), [(11, False), (130, False), (5, True)])
def test_each_launch_of_a_batch_has_its_own_arguments(open_context, rng, classes, is_chained):
    model, inputs = by_class(classes, is_chained=is_chained), data(rng, classes)
    [have], [want] = (lite.Predictor(model, target=target).run(*inputs) for target in (open_context(), "host"))
    assert_array_equal(have, want)
