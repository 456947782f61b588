"""A NaN, an infinity or a huge "no data" value changes only the outputs that depend on it, on every target."""

import pytest

from tests.no_data import NETWORKS, check_no_data


@pytest.mark.parametrize("name", NETWORKS)
def test_no_data_reaches_only_the_outputs_that_depend_on_it(name, target, tmp_path, rng):
    check_no_data(NETWORKS[name], target, tmp_path, rng)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_no_data_in_a_float16_model(name, target, tmp_path, rng):
    check_no_data(NETWORKS[name], target, tmp_path, rng, "float16")
