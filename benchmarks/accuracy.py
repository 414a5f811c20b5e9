"""The figures and plots of docs/validation.md, on the rows that no fit saw.

Usage: python benchmarks/accuracy.py MEASUREMENTS [IMAGES [PART...]]. MEASUREMENTS is the folder of that page's tables,
and IMAGES a folder for the plots. The parts are named at the end of this file.
"""

import csv
import math
import sys
import tempfile
from pathlib import Path

import tilesim
from tilesim.accuracy.tables import show_validation
from tilesim.cli.output import stdout

ROOT = Path(__file__).parents[1]
PIPELINE_ROWS, KERNEL_ROWS = 500, 300
MAX_CTAS, MAX_STEPS = 10_000, 1_000_000  # of a row for the real kernel, of which every CTA is simulated


def score(table: Path, image: Path | None = None, along: tuple[str, ...] = (), **settings) -> tilesim.Validation:
    validation = tilesim.validate(table, **settings)
    show_validation(stdout(), validation)
    if image:
        tilesim.plot_validation(validation, image, along=along)
    print(*validation.notes, "", sep="\n", flush=True)
    return validation


def rows_of(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def is_small(row: dict[str, str]) -> bool:
    m, n, k = (math.ceil(int(row[axis]) / int(size)) for axis, size in zip("mnk", row["tile"].split("x"), strict=True))
    return m * n <= MAX_CTAS and m * n * k <= MAX_STEPS


def triton_kernel(tables: Path, images: Path) -> None:
    rows = rows_of(tables / "h100_triton.csv")
    small = list(filter(is_small, rows))
    print(f"{len(small):,} of {len(rows):,} rows are small enough")
    with tempfile.TemporaryDirectory() as folder, (table := Path(folder, "h100_triton.csv")).open("w") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in small)])
        file.flush()
        kernel, chosen = f"{ROOT}/scenarios/triton_gemm.py:launch", {"held_out": True, "sample": KERNEL_ROWS}
        score(table, images / "validation-triton.png", kernel=kernel, **chosen)
        print(f"the triton pipeline on the same rows: {tilesim.validate(table, **chosen).mape:.1f}%")


def triton_pipeline(tables: Path, _: Path) -> None:
    score(tables / "h100_triton.csv", held_out=True, sample=PIPELINE_ROWS)
    score(tables / "h100_triton_cublas.csv", held_out=True)


def gluon(tables: Path, images: Path) -> None:
    table, kernel = tables / "gluon_persistence.csv", f"{ROOT}/benchmarks/gluon_gemm.py:launch"
    points = score(table, images / "validation-gluon.png", ("k",), kernel=kernel).points
    for gpu in ("h100", "gb200"):
        short = {p.given["kernel"]: p for p in points if (p.gpu, p.given["k"]) == (gpu, 512)}
        plain, overlapped = short["07-persistent"], short["07-pipelined"]
        gains = plain.predicted_us / overlapped.predicted_us - 1, plain.measured_us / overlapped.measured_us - 1
        print("{}: an overlapped epilogue gains {:.1%}, and was measured to gain {:.1%}".format(gpu, *gains))
    score(table, pipeline="triton", loads="tma", skip_bad=True)
    score(tables / "gluon_tutorials.csv")


def clc(tables: Path, _: Path) -> None:
    score(tables / "gb200_clc_vs_static.csv", held_out=True)
    points = tilesim.validate(tables / "gb200_clc_vs_static.csv").points
    print("k, and CLC's time over static's: measured, predicted; then the error of static's time")
    for stealing, static in zip(points[::2], points[1::2], strict=True):
        ratios = stealing.measured_us / static.measured_us, stealing.predicted_us / static.predicted_us
        print("{:6} {:.3f} {:.3f} {:+.0f}%".format(static.given["k"], *ratios, static.error))
    for pair in (False, True):
        static, stealing = (
            tilesim.simulate(gpu="gb200", shape="8192x8192x8192", pair_mma=pair, scheduler=name).time_us
            for name in ("static", "clc")
        )
        print(f"8192^3 on gb200, pair_mma {pair}: CLC gains {static / stealing - 1:.1%}")


def deepgemm(tables: Path, _: Path) -> None:
    own = score(tables / "h800_deepgemm.csv").points
    rows = rows_of(tables / "h800_deepgemm.csv")
    shapes = [{key: value for key, value in row.items() if key not in ("tile", "stages", "cluster")} for row in rows]
    print("DeepGEMM's tile, then its time over the pick's: of any kernel, and of those that DeepGEMM can build")
    picks = zip(tilesim.predict(shapes), tilesim.predict(shapes, library="deepgemm"), strict=True)
    for row, point, pair in zip(rows, own, picks, strict=True):
        print(row["tile"], *(f"{point.predicted_us / pick.predicted_us:.2f} {pick.picked['tile']}" for pick in pair))


def library(tables: Path, images: Path) -> None:
    validation = score(tables / "library_gemm.csv", images / "validation.png", held_out=True)
    print({gpu: round(group.roofline.mape, 1) for gpu, group in validation.by_gpu.items()})
    shape = {"gpu": "h100", "shape": "8192x8192x4096"}
    best, unclustered = tilesim.predict([shape, shape | {"tile": "128x256x64"}])
    print(f"an unclustered 128x256 kernel reaches {best.predicted_us / unclustered.predicted_us:.2f} of the library")


def cutlass(tables: Path, images: Path) -> None:
    score(tables / "b200_mainloop.csv", images / "validation-mainloop.png", ("stages",), held_out=True)
    score(tables / "gb300_clc_padding.csv", images / "validation-padding.png", ("capacity",))
    score(tables / "h100_schedulers.csv", held_out=True)
    table, image = tables / "h100_schedulers.csv", images / "validation-schedulers.png"
    show_schedulers(score(table, image, ("scheduler", "swizzle")))


def show_schedulers(validation: tilesim.Validation) -> None:
    """At each size: each scheduler's best time over `static`'s, and what the predicted best of all really costs."""
    print("size  predicted over measured ratio to static, - 1; then the pick, against the best measured")
    for size in sorted({point.given["m"] for point in validation.points}):
        points = [point for point in validation.points if point.given["m"] == size]
        kinds: dict[str, list[tuple[float, float]]] = {}
        for point in points:
            name = f"{point.scheduler} {point.given.get('splits', '')}".strip()
            kinds.setdefault(name, []).append((point.predicted_us, point.measured_us))
        bias = {name: min(p for p, _ in times) / min(m for _, m in times) for name, times in kinds.items()}
        ratios = [f"{name} {bias[name] / bias['static'] - 1:+.1%}" for name in sorted(bias) if name != "static"]
        fastest = min(point.predicted_us for point in points)
        best = min(point.measured_us for point in points)
        tied = [point for point in points if math.isclose(point.predicted_us, fastest)]
        pick = "{scheduler} {raster} {swizzle}".format(**tied[0].given) + f" {tied[0].measured_us / best - 1:+.1%}"
        worst = max(point.measured_us for point in tied) / best - 1
        print(f"{size:5}", ", ".join(ratios), f"| {pick}; worst of the {len(tied)} tied {worst:+.1%}")


PARTS = {part.__name__: part for part in (triton_kernel, triton_pipeline, gluon, clc, deepgemm, library, cutlass)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[3:]) <= set(PARTS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[3:] or PARTS:
            PARTS[name](Path(sys.argv[1]), Path(sys.argv[2] if sys.argv[2:] else scratch))
