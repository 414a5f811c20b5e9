"""Results through the public API, on the simulated GPU with its checker on."""

import pytest

import tilesim
from products import Case


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_a_ragged_product(gpu):
    with tilesim.simulated_gpu(gpu, check=True, num_sms=2):
        Case(200, 264, 150).check(scheduler="static")
