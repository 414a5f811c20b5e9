from pathlib import Path

import pytest

DOUBLING = Path(__file__).with_name("doubling.py")


@pytest.mark.parametrize("dsl", ["4.6.0", "4.9.1"])
def test_the_launch_follows_the_arguments_of_the_call(execute, dsl):
    [result] = execute(dsl, None, DOUBLING, "--full-outputs")
    assert (result["verdict"], result["grid"]) == ("pass", 12)
    [found] = execute(dsl, None, DOUBLING, "--full-outputs -- short")
    assert "24 of the 600 elements" in found["message"]
