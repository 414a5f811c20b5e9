"""Small random kernels on small GPUs, over every scheduler, pipeline, cluster and padding, and held SMs."""

from hypothesis import strategies as st

import tilesim
from helpers import SCHEDULERS


@st.composite
def kernels(draw):
    scheduler = draw(st.sampled_from(SCHEDULERS))
    gpu = tilesim.load_gpu(draw(st.sampled_from(["b200"] if "clc" in scheduler else ["h100", "b200"])))
    slowdown = draw(st.sampled_from([1, 30, 300]))  # so that a few SMs can saturate memory
    gpu = gpu.replace(
        l2_multicast_cost=0.3,
        gpc_sms=draw(st.sampled_from([(4,), (5, 4), (8, 2)])),
        dram_peak_tbps=gpu.dram_peak_tbps / slowdown,
    )
    cluster, size = draw(st.sampled_from(["1x1", "2x1", "1x2", "2x2"])), st.integers(1, 700)
    sizes = {"m": draw(size), "n": draw(size), "k": draw(size)}
    if axis := draw(st.sampled_from([None, "m", "k"])):
        groups = draw(st.lists(st.integers(0, 300), min_size=1, max_size=4))
        sizes |= {axis: None, "groups": groups, "group_axis": axis, "capacity": draw(st.sampled_from([1200, 3000]))}
        sizes["padding"] = draw(st.sampled_from(["tail", "per-group"]))
    else:
        sizes["batch"] = draw(st.integers(1, 2))
    return sizes | {
        "gpu": gpu,
        "scheduler": scheduler,
        "dtype": draw(st.sampled_from(["bf16", "fp8", "tf32"])),
        "tile": draw(st.sampled_from(["128x128x32", "64x64x64", "128x160x32"])),
        "cluster": cluster,
        "pair_mma": gpu.is_blackwell and cluster[0] == "2" and draw(st.booleans()),
        "pipeline": "tmem" if gpu.is_blackwell else draw(st.sampled_from(["cooperative", "ping-pong"])),
        "stages": draw(st.sampled_from([None, 2, 3])),
        "swizzle": draw(st.sampled_from([None, 1, 2, 3])),
        "raster": draw(st.sampled_from("mn")),
        "min_k_steps": draw(st.sampled_from([1, 8])),
        "busy_sms": draw(st.sampled_from([0, 0, 1])),
        "busy_from_us": draw(st.sampled_from([0, 3])),
        "busy_for_us": 10,
        "epilogue": draw(st.sampled_from(["staged", "staged", "direct"])),
    }


@st.composite
def triton_kernels(draw):
    p = draw(kernels())
    loaded = {"dram_queue_cycles": 500, "flush_dirty_mb": 0.1, "sm_spread": draw(st.sampled_from([0, 20]))}
    return p | {
        "gpu": p["gpu"].replace(**loaded),
        "pipeline": "triton",
        "cluster": None,
        "pair_mma": False,
        "tile": draw(st.sampled_from(["128x128x32", "64x64x64", "32x64x32"])),
        "stages": draw(st.integers(1, 4)),
        "num_warps": draw(st.sampled_from([2, 4, 8])),
        "loads": draw(st.sampled_from(["pointers", "tma"])),
        "layout": draw(st.sampled_from(["kk", "kn", "mk", "mn"])),
        "launch": draw(st.sampled_from(["graph", "stream"])),
        "clc_release": draw(st.sampled_from(["early", "after-tile"])),
    }
