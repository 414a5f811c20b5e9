"""`perf_model` under Triton's own autotuner, on the simulated GPU."""

import triton

import tilesim
from ttgir.gemms import assert_is_product, operands
from ttgir.kernels import plain


def test_the_autotuner_tries_only_the_models_best():
    blocks = [(64, 64, 32, 1), (256, 256, 128, 4), (64, 64, 64, 4), (128, 256, 64, 3), (64, 64, 32, 4)]
    configs = [triton.Config({"BM": m, "BN": n, "BK": k}, num_stages=stages) for m, n, k, stages in blocks]
    pruning = {"perf_model": tilesim.perf_model(), "top_k": 2}
    tuned = triton.autotune(configs, key=["M"], prune_configs_by=pruning)(plain.pointer_kernel)
    a, b, c = operands((64, 64, 1024))
    with tilesim.simulated_gpu("h100"):
        tuned[1, 1](a, b, c, 64, 64, K=1024, a_strides=a.stride(), b_strides=b.stride(), ldc=64)
    assert set(tuned.configs_timings) == {configs[2], configs[4]}  # the blocks that suit the shape, and are pipelined
    assert_is_product(a, b, c)
