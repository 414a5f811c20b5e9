import html.parser

import pandas as pd

import tilesim
from helpers import SCENARIOS

SHAPE = {"gpu": "h100", "shape": "512x512x512"}


class Cells(html.parser.HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.texts = []
        self.feed(result._repr_html_())

    def handle_data(self, data):
        self.texts.append(data)


def test_a_comparison_is_a_table_and_a_frame():
    results = tilesim.compare(**SHAPE, scheduler="static,atomic,clc")
    texts, frame = Cells(results).texts, results.to_pandas()
    assert {"static", f"{results[1].time_us:,.2f}", results.untimed[0].reason} <= set(texts)
    assert frame[["scheduler", "m", "time_us"]].to_numpy().tolist() == [[r.scheduler, 512, r.time_us] for r in results]
    assert frame.equals(pd.DataFrame(results.records()))
    assert results[0].limit in Cells(results[0]).texts


def test_a_violation_shows_its_report():
    result = tilesim.check(SCENARIOS / "bugs/missed-flip-broken.toml")
    assert result.finding.violation.message in Cells(result).texts[-1]


def test_a_figure_shows_itself_without_pyplot():
    assert tilesim.plot(tilesim.simulate(**SHAPE, timeline=True))._repr_png_().startswith(b"\x89PNG")


def test_predictions_validations_and_calibrations():
    rows = [{"name": f"<{k}>", "m": 256, "n": 256, "k": k, "tile": "128x128x64"} for k in (64, 256, 1024, 4096)]
    predictions = tilesim.predict(rows, gpu="h100")
    frame = predictions.to_pandas()
    assert "<64>" in Cells(predictions).texts and frame["predicted_us"].tolist() == [
        p.predicted_us for p in predictions
    ]
    doubled = frame.assign(latency_us=2 * frame["predicted_us"])
    validation = tilesim.validate(doubled)
    assert validation.to_pandas()["error_percent"].round().tolist() == [-50] * 4 and "50.00" in Cells(validation).texts
    assert tilesim.plot_validation(validation)._repr_png_().startswith(b"\x89PNG")
    calibration = tilesim.calibrate(doubled, gpu="h100", fit="graph_launch_us", hold_out=False)
    assert calibration.to_pandas()["name"].tolist() == ["graph_launch_us"]
    assert "graph_launch_us" in Cells(calibration).texts
