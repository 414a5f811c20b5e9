import tomllib

import pytest

import tilesim
from helpers import ROOT
from tilesim.gpus import Source
from tilesim.gpus.description import FIGURES
from tilesim.gpus.files import description_text


@pytest.mark.parametrize(
    ("name", "usable"),
    [
        ("h100", [132, 120, 120, 112]),
        ("h200", [132, 120, 120, 112]),
        ("b200", [148, 132, 120, 112]),
        ("gb200", [152, 144, 120, 112]),
        ("b300", [148, 132, 120, 112]),
    ],
)
def test_sms_usable_by_clusters_match_the_published_counts(name, usable):
    gpu = tilesim.load_gpu(name)
    assert [gpu.max_clusters(size) * size for size in (2, 4, 8, 16)] == usable


@pytest.mark.parametrize("name", tilesim.GPU_NAMES)
def test_every_figure_is_tagged(name):
    sources = tilesim.load_gpu(name).sources
    assert set(sources) <= set(FIGURES)
    assert all(source.kind == "guess" or (source.kind != "user" and source.source) for source in sources.values())


def test_a_file_inherits_from_its_base(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfbase = "h200"\r\nboost_mhz = 1500\r\n')
    gpu = tilesim.load_gpu(tmp_path / "mine.toml")
    assert (gpu.name, gpu.boost_mhz, gpu.dram_peak_tbps, gpu.sources["boost_mhz"].kind) == ("mine", 1500, 4.8, "user")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "h100"\nboost_mz = 1', "did you mean 'boost_mhz'"),
        ('base = "h100"\nboost_mhz = -1', "boost_mhz = -1"),
        ('base = "h100"\nboost_mhz = nan', "nan is impossible"),
        ('base = "mine.toml"', "its own base"),
        ("boost_mhz = 1500", "add base"),
        ("format = 99", "format 99"),
        ("boost_mhz =", "not valid TOML"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(tilesim.InputError, match=message):
        tilesim.load_gpu(tmp_path / "mine.toml")


@pytest.mark.parametrize("bases", [(), ("h200",)])
def test_a_written_description_reads_back(tmp_path, bases):
    gpu = tilesim.load_gpu("h200").replace(gpc_sms=(4, 6), clock_sag=0.125)
    sources = gpu.sources | {"clock_sag": Source(kind="fitted", source='a "b"\\\n\x1b.csv')}
    (tmp_path / "mine.toml").write_text(description_text(gpu.model_copy(update={"bases": bases, "sources": sources})))
    again = tilesim.load_gpu(tmp_path / "mine.toml")
    assert [getattr(again, key) for key in FIGURES] == [getattr(gpu, key) for key in FIGURES]
    assert again.sources.items() >= sources.items()


@pytest.mark.parametrize("name", ["complete", "calibrated"])
def test_files_of_the_first_release_still_open(name):
    path = ROOT / f"tests/gpus/format1/{name}.toml"
    gpu, written = tilesim.load_gpu(path), tomllib.loads(path.read_text())
    figures = {key: entry["value"] for key, entry in written.items() if isinstance(entry, dict)}
    assert gpu.model_dump(mode="json", include=set(figures)) == figures


def test_later_figures_add_nothing_to_a_complete_file_of_the_first_release():
    """The time is the one that that release gave at slot detail."""
    gpu = ROOT / "tests/gpus/format1/complete.toml"
    result = tilesim.simulate(gpu=gpu, shape="1024x1024x1024", scheduler="split-k", l2="warm")
    assert result.time_us == pytest.approx(12.66064910941476, rel=1e-12)


@pytest.mark.parametrize(
    ("line", "unit"),
    [
        ("boost_mhz = 1.98", "MHz"),
        ("dram_peak_tbps = { value = 3350 }", "TB/s"),
        ("l2_mb = 52428800", "MB"),
        ("smem_per_sm_kib = 233472", "KiB"),
        ("dram_efficiency = 89", "not percent"),
        ("stream_launch_us = 3700", "microseconds"),
    ],
)
def test_a_figure_in_the_wrong_unit_is_refused(tmp_path, line, unit):
    (tmp_path / "card.toml").write_text(f'base = "h100"\n{line}\n')
    with pytest.raises(tilesim.InputError, match=f"{line.split()[0]} = .* is impossible.*{unit}"):
        tilesim.load_gpu(tmp_path / "card.toml")


@pytest.mark.parametrize("change", [{"boost_mhz": 1.98}, {"l2_mb": "large"}, {"boost": 1000}])
def test_a_bad_replacement_is_an_input_error(change):
    with pytest.raises(tilesim.InputError, match=next(iter(change))):
        tilesim.load_gpu("h100").replace(**change)


def test_cards_go_by_their_usual_names():
    cards = {"NVIDIA H100 80GB HBM3": "h100", "h100_sxm5": "h100", "H100 80 GB HBM2e": "h100-hbm2e", "HGX B200": "b200"}
    assert {card: tilesim.load_gpu(card).name for card in cards} == cards
    with pytest.raises(tilesim.InputError, match="other SMs"):
        tilesim.load_gpu("NVIDIA H100 PCIe")
