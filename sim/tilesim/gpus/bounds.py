"""The constants that a calibration may move, and the values that are plausible for them."""

MAX_FITTED = 28

BOUNDS: dict[str, tuple[float, float]] = {
    "graph_launch_us": (0.1, 10),
    "graph_replay_us": (0.2, 10),
    "stream_launch_us": (0.5, 30),
    "dram_efficiency": (0.5, 0.98),
    "dram_stall": (0.1, 0.95),
    "clock_sag": (0.02, 1),
    "sag_onset": (0.05, 0.85),
    "dram_power": (0.05, 1.5),
    "sustained_sag": (0.01, 0.6),
    "load_latency_cycles": (280, 1500),
    "dram_extra_cycles": (150, 1500),
    "dram_queue_cycles": (20, 3000),
    "flush_dirty_mb": (1, 60),
    "copy_bytes_per_cycle": (20, 128),
    "copy_request_cycles": (0.5, 4),
    "copy_issue_cycles": (1, 12),
    "sync_issue_cycles": (0.5, 20),
    "tma_request_cycles": (0.5, 3),
    "intake_bytes_per_cycle": (30, 128),
    "store_bytes_per_cycle": (12, 128),
    "drain_elements_per_cycle": (8, 128),
    "mma_issue_cycles": (30, 400),
    "mma_instruction_cycles": (8, 64),
    "smem_fill_share": (0.05, 1),
    "l2_hit_mb": (8, 120),
    "l2_bytes_per_cycle": (2000, 20000),
    "l2_write_cost": (1, 12),
    "l2_atomic_cost": (1, 6),
    "l2_multicast_cost": (0.02, 1),
    "reduce_kernel_cycles": (1000, 15000),
    "reduce_bytes_per_cycle": (400, 16000),
    "workspace_clear_us": (0.8, 10),
    "atomic_cycles": (200, 2000),
    "fence_cycles": (100, 4000),
    "cta_gap_cycles": (100, 6000),
    "clc_latency_cycles": (200, 4000),
    "clc_interval_cycles": (0.2, 10),
}

# Figures from a datasheet move only if asked for, or if nothing else explains the times: another card, locked clocks.
DATASHEET_BOUNDS: dict[str, tuple[float, float]] = {"boost_mhz": (400, 3500), "dram_peak_tbps": (0.3, 20)}

# These mostly stand in for one of the above, so they move only if asked for.
OTHER_BOUNDS: dict[str, tuple[float, float]] = {
    "cta_setup_cycles": (100, 4000),
    "cluster_setup_cycles": (20, 2000),
    "sync_cycles": (5, 200),
    "tma_issue_cycles": (5, 200),
    "group_search_cycles": (50, 4000),
    "sustained_after_us": (50, 50_000),
    "idle_sag": (0.05, 2),
}

ALL_BOUNDS = BOUNDS | DATASHEET_BOUNDS | OTHER_BOUNDS
