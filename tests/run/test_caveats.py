"""On toy.toml, three waves of 16 k-steps take 29,540 cycles, and `atomic` adds one round trip to that."""

import pytest

import tilesim
from helpers import toy
from tilesim.gpus import Source


def caveats(gpu, guess=None, **parameters):
    gpu = gpu.model_copy(update={"sources": gpu.sources | ({guess: Source(kind="guess")} if guess else {})})
    winner, loser = tilesim.compare(gpu=gpu, shape="1536x256x1024", scheduler="static,atomic", **parameters)
    assert not loser.caveats
    return winner.caveats


@pytest.mark.parametrize(
    ("error", "expected"),
    [(2, ("The lead of static over atomic (1.7%) is within the model's error on toy, 2%.",)), (1, ())],
)
def test_a_lead_within_the_error(error, expected):
    assert caveats(toy(error_percent=error)) == expected


def test_a_lead_that_rests_on_a_guess():
    """Halving the round trip leaves a lead of 0.85%."""
    gpu = toy(error_percent=1, atomic_cycles=500)
    (caveat,) = caveats(gpu, guess="atomic_cycles")
    assert "over atomic rests on atomic_cycles, which no measurement of toy supports" in caveat
    assert caveats(gpu, guess="cta_setup_cycles") == ()
    assert caveats(gpu.replace(atomic_cycles=5000), guess="atomic_cycles") == ()


def test_a_description_with_no_known_error_says_so():
    assert "no measured error" in caveats(toy())[0]


def test_a_regime_that_was_never_measured_is_not_given_the_dense_error(tmp_path):
    case = {"gpu": "b200", "shape": "1024x1024x1024", "scheduler": "static,clc"}
    assert not any("not known" in caveat for caveat in tilesim.compare(**case)[0].caveats)
    caveats = tilesim.compare(**case, dtype="fp8", busy_sms=8)[0].caveats
    assert "The model's error on b200 is not known for fp8 and held SMs: it was never measured." in caveats
    dense, fp8 = tilesim.sweep(gpu="b200", shape="256x256x256", dtype=["bf16", "fp8"], out=tmp_path / "sweep.csv")
    assert (dense["model_error_percent"], fp8["model_error_percent"]) == (tilesim.load_gpu("b200").error_percent, None)
