import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tilesim

TABLE = "Name;M;N;K;Latency (us)\n=one;1.024;256;64;4,5\n<b>two</b>;1.024;256;2.048;9,25\nthree;8;256;64;2,5\n"

LOSES_A_TILE = """
from tilesim.designs import Scheduler

class Lazy(Scheduler):
    def grid(self):
        return 1

    def tiles(self, cta, worker):
        yield from worker.run(self.kernel.tiles.work(0))
"""


@pytest.fixture(autouse=True)
def table(cli):
    Path("t.csv").write_text(TABLE)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_keeps_the_rows_and_their_order(cli):
    assert cli("predict t.csv --gpu b200 --out p.csv")[:2] == (0, "")
    written = rows(Path("p.csv").read_text())
    assert [(r["Name"], r["M"], r["K"], r["Latency (us)"]) for r in written] == [
        ("'=one", "1024", "64", "4.5"),
        ("<b>two</b>", "1024", "2048", "9.25"),
        ("three", "8", "64", "2.5"),
    ]
    for row in written:
        picked = {key.removeprefix("picked_"): value for key, value in row.items() if key.startswith("picked_")}
        again = tilesim.simulate(gpu="b200", m=row["M"], n=row["N"], k=row["K"], **picked)
        assert float(row["predicted_us"]) == pytest.approx(again.time_us, abs=1e-4)
    assert cli("predict p.csv --gpu b200").out == Path("p.csv").read_text()


def test_predict_never_reads_measured_times(cli):
    Path("u.csv").write_text("m,n,k,latency_us\n1024,256,64,soon\n1024,256,2048,-1\n8,256,64,\n")
    first, second = ([row["predicted_us"] for row in rows(cli("predict", name).out)] for name in ("t.csv", "u.csv"))
    assert first == second and len(first) == 3


def test_a_bad_row_is_refused_or_passed_over(cli):
    Path("u.csv").write_text("m,n,k,tile\n64,64,64,\n64,64,64,100x100x100\n")
    refused = cli("predict u.csv --out p.csv")
    assert refused.status == 2 and "u.csv, line 3: tile 100x100x100" in refused.err
    assert not Path("p.csv").exists()
    good, bad = rows(cli("predict u.csv --skip-bad").out)
    assert float(good["predicted_us"]) > 0
    assert bad["predicted_us"] == "" and "multiple of 64" in bad["predicted_by"]


def test_a_row_that_loses_a_tile_has_no_time(cli):
    Path("lazy.py").write_text(LOSES_A_TILE)
    Path("u.csv").write_text(
        "m,n,k,tile,scheduler\n" + "".join(f"{m},64,64,64x64x64,lazy.py:Lazy\n" for m in range(58, 68))
    )
    finished = cli("predict u.csv")
    assert (finished.status, finished.out) == (1, "")
    assert "u.csv, line 9 has no time" in finished.err and "missing" in finished.err


def test_validate_reports_and_plots(cli):
    predicted = [float(row["predicted_us"]) for row in rows(cli("predict t.csv --gpu b200").out)]
    errors = sorted(100 * abs(p / m - 1) for p, m in zip(predicted, (4.5, 9.25, 2.5), strict=True))
    report = json.loads(cli("validate t.csv --gpu b200 --json --plot v.svg").out)
    assert (report["rows"], report["mape"], report["median"]) == pytest.approx(
        (3, sum(errors) / 3, errors[1]), abs=0.01
    )
    assert errors[1] < report["p90"] < errors[2]
    assert "Along k" in Path("v.svg").read_text() and "Along m" in Path("v.svg").read_text()
    assert f"mean error {report['mape']:.1f}% on 3 rows" in cli("validate t.csv --gpu b200").out


def test_the_report_stands_alone_and_keeps_text_as_text(cli):
    Path("$<i>$.csv").write_text(TABLE.replace("Name", "<script>"))
    assert cli("validate $<i>$.csv --report r.html --along k").status == 0
    page = Path("r.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == 1 and "href" not in page
    assert "<script>" not in page and "<i>" not in page and "&lt;script&gt;" in page


def test_calibrate_writes_a_description_that_gpu_takes(cli):
    Path("u.csv").write_text("m,n,k,latency_us\n" + "".join(f"8,{64 * i},64,6\n" for i in range(1, 9)))
    finished = cli("calibrate u.csv --gpu h100 --out mine.toml")
    assert finished.status == 0 and "2 held-out" in finished.out and "cannot determine" in finished.out
    assert json.loads(cli("run --gpu mine.toml --shape 8x64x64 --json").out)["time_us"] == pytest.approx(6, rel=0.1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict none.csv", "cannot read none.csv"),
        ("predict t.csv --out t.csv", "is an input that is being read"),
        ("predict t.csv --out .", "not an ordinary file"),
        ("predict t.csv --gpu h10", "did you mean 'h100'"),
        ("predict t.csv --scheduler clc", "needs Blackwell"),
        ("predict t.csv --jobs 0", "at least 1"),
        ("predict t.csv --where name", "COLUMN=VALUE"),
        ("predict t.csv --where name=four", "no row left"),
        ("predict aiconfigurator:a100", "unknown table"),
        ("validate t.csv --plot v.jpg", ".png"),
        ("validate t.csv --plot v.png --along n", "no two rows differ in n"),
        ("validate t.csv --time-column speed", "unknown column"),
        ("validate t.csv --held-out", "none is held out"),
        ("validate t.csv --sample 0", "at least 1"),
        ("calibrate t.csv --gpu h100 --fit clock_sg", "did you mean 'clock_sag'"),
        ("calibrate t.csv --gpu h100 --out mine.txt", ".toml"),
    ],
)
def test_bad_input(cli, words, message):
    finished = cli(words)
    assert finished.status == 2 and message in finished.err
    assert Path("t.csv").read_text() == TABLE


def test_a_plain_run_loads_no_numpy():
    code = "import sys, tilesim.cli.main; tilesim.compare(shape='64x64x64'); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
