"""The same sweep on a Dask cluster on loopback."""

import os
import shutil
import signal
import socket
import sys

import pytest

import tilesim
from tilesim.designs.schedulers.static import Static
from tilesim.sweep import cluster as sweep_cluster

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

MINE = """
import os
from dask_helper import SWIZZLED
from tilesim.designs.schedulers.static import Static

class Mine(Static):
    def grid(self):
        if self.kernel.problem.ks[0] == 7:
            raise KeyError(SWIZZLED)
        if self.kernel.problem.ks[0] == 13:
            os._exit(1)
        return min(SWIZZLED, super().grid())
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    where = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            silence_logs=50,
            scheduler_kwargs={"allowed_failures": 0, "dashboard_address": "127.0.0.1:0"},
            **where,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def design(tmp_path):
    def write(clusters):
        (folder := tmp_path / "design").mkdir(exist_ok=True)
        (folder / "mine.py").write_text(MINE)
        (folder / "dask_helper.py").write_text(f"SWIZZLED = {clusters}\n")
        return folder

    yield write
    sys.modules.pop("dask_helper", None)


def test_a_killed_worker_loses_nothing_and_workers_need_no_files(client, design, tmp_path):
    folder = design(2)
    run = {"m": "128:1024:128", "n": 256, "k": "64:640:64", "scheduler": ["static", f"{folder}/mine.py:Mine"]}
    tilesim.sweep(out=tmp_path / "local.csv", **run)
    victim, killed = next(iter(client.run(os.getpid).values())), []

    def meddle(what, done, total):
        shutil.rmtree(folder, ignore_errors=True)
        if 0 < done < total and not killed:
            killed.append(os.kill(victim, signal.SIGKILL))

    tilesim.sweep(out=tmp_path / "dask.csv", dask=client.scheduler.address, progress=meddle, **run)
    assert killed and victim not in client.run(os.getpid).values()
    assert (tmp_path / "dask.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    names = client.run(lambda: (tilesim.check.__name__, tilesim.sweep.__name__))  # a package's would be dotted
    assert set(names.values()) == {("check", "sweep")}


def test_a_worker_runs_the_files_as_they_are_now_and_errors_name_the_originals(client, design):
    for clusters in (3, 5):
        folder = design(clusters)
        failed, *rows = tilesim.sweep(m=1024, n=256, k="7,64:256:64", scheduler=f"{folder}/mine.py:Mine", dask=client)
        assert f"mine.py:9: KeyError: {clusters}" in failed["reason"] and "tilesim-" not in failed["reason"]
        capped = tilesim.simulate(shape="1024x256x64", num_sms=clusters)
        assert rows[0]["cycles"] == pytest.approx(capped.cycles, rel=0.01)


def test_a_class_from_a_notebook(client):
    class Reversed(Static):
        def tiles(self, cta, worker):
            yield from super().tiles(cta, worker)

    static, own = tilesim.sweep(shape="512", scheduler=["static", Reversed], dask=client)
    assert (own["scheduler"], own["time_us"]) == ("Reversed", static["time_us"])


def test_a_case_that_kills_its_workers_fails_alone(client, design):
    sweep = tilesim.sweep(m=128, n=128, k=[13, 64], scheduler=f"{design(1)}/mine.py:Mine", dask=client)
    assert [row["status"] for row in sweep] == ["failed", "ok"]


def test_no_scheduler_at_the_address(monkeypatch, cli):
    monkeypatch.setattr(sweep_cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        finished = cli(f"sweep --shape 256 --dask tcp://127.0.0.1:{bound.getsockname()[1]}")
    assert finished.status == 2 and "cannot reach the Dask scheduler" in finished.err
