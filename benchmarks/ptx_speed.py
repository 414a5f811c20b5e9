"""The CPU time of a program's first launch through PTX, as a multiple of the yardstick's, compilation aside."""

import time

import yardstick
from ptx_capture import first_launch, parser_for

import tilesim


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--check", action="store_true")
    given = parser.parse_args()
    launched, before = first_launch(given), yardstick.cpu_seconds()
    began = time.process_time()
    with tilesim.simulated_gpu(given.gpu, triton=False, check=given.check) as gpu:
        gpu._launcher.run_ptx(*launched)
    seconds = time.process_time() - began
    print(f"{2 * seconds / (before + yardstick.cpu_seconds()):.1f} yardsticks, for {gpu.launches[0].time_us:.1f} us")


if __name__ == "__main__":
    main()
