"""The figures and plots of docs/validation.md, on the rows that no fit saw.

Usage: python benchmarks/accuracy.py MEASUREMENTS [IMAGES]. MEASUREMENTS is the folder of that page's tables, and
IMAGES a folder for the plots.
"""

import statistics
import sys
from pathlib import Path

import tilesim
from tilesim.accuracy.tables import show_validation
from tilesim.cli.output import stdout

# For each table: whether rows of it are held out, its plot, and the columns to draw curves along.
TABLES = {
    "library_gemm": (True, "validation.png", []),
    "b200_mainloop": (True, "validation-mainloop.png", ["stages"]),
    "h100_schedulers": (True, None, []),
    "gb300_clc_padding": (False, "validation-padding.png", ["capacity"]),
    "gluon_tutorials": (False, "validation-gluon.png", ["k"]),
}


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
        tied = [point for point in points if point.predicted_us == fastest]
        pick = "{scheduler} {raster} {swizzle}".format(**tied[0].given) + f" {tied[0].measured_us / best - 1:+.1%}"
        mean = statistics.mean(point.measured_us for point in tied) / best - 1
        print(f"{size:5}", ", ".join(ratios), f"| {pick}; mean of the {len(tied)} tied {mean:+.1%}")


def main(measurements: Path, images: Path | None = None) -> None:
    for name, (held_out, image, along) in TABLES.items():
        validation = tilesim.validate(measurements / f"{name}.csv", held_out=held_out)
        show_validation(stdout(), validation)
        if images and image:
            tilesim.plot_validation(validation, images / image, along=along)
        print()
    validation = tilesim.validate(measurements / "h100_schedulers.csv")
    print(f"h100_schedulers, fitted rows included: {validation.mape:.1f}% on {validation.rows} rows")
    show_schedulers(validation)
    if images:
        tilesim.plot_validation(validation, images / "validation-schedulers.png", along=["scheduler", "swizzle"])


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
