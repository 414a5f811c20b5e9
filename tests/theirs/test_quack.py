import pytest

from helpers import SCENARIOS

GEMM = SCENARIOS / "cuda/quack_grouped.py"
OLD, NEW = "4.6.0", "4.9.1"


def test_the_bug_of_0_6_1_is_found_in_its_scheduler(execute):
    [found] = execute(OLD, "0.6.1", GEMM, "--gpu b200 --check")
    assert (found["kind"], found["steps"][0]["file"].rpartition("/")[2]) == ("undefined", "tile_scheduler.py")


def test_it_goes_on_to_lose_a_tile(execute):
    [found] = execute(OLD, "0.6.1", GEMM, "--gpu b200 --check --allow undefined")
    assert found["kind"] == "lost-tile"


@pytest.mark.parametrize(("dsl", "quack"), [(OLD, "0.6.2"), (NEW, "0.6.5")])
@pytest.mark.parametrize(
    ("gpu", "arguments"),
    [
        ("b200", ""),
        ("b200", "--dense --cluster 2x2"),
        ("b200", "--tile 128x128 --cluster 1x2 --k 512"),
        ("h100", "--tile 128x256 --k 384"),
        ("h100", "--dense --tile 128x128 --cluster 1x2"),
    ],
)
def test_later_releases_are_clean(execute, dsl, quack, gpu, arguments):
    [result] = execute(dsl, quack, GEMM, f"--gpu {gpu} --full-outputs --num-sms 8 -- {arguments}")
    assert (result["verdict"], result.get("warnings", [])) == ("pass", [])


def test_leaving_at_the_first_empty_id_is_slow_on_a_padded_grid(execute):
    flags = f"--gpu b200 -- --groups {'512,' * 8}{'0,' * 119}0 --n 2048 --k 1024"
    [leaves], [drains] = (execute(OLD, quack, GEMM, flags) for quack in ("0.6.0", "0.6.2"))
    assert leaves["time_us"] > 1.8 * drains["time_us"]
    assert "each costs a whole cluster launch" in leaves["limit"]
    assert (leaves["tiles"], drains["tiles"], drains["clusters_launched"]) == (256, 256, 74)
