import json
from pathlib import Path

import pytest

import tilesim
from helpers import SCENARIOS
from tilesim.layer.config import read_model
from tilesim.layer.gemms import Step, Types, gemms_of

DEEPSEEK, QWEN = (SCENARIOS / f"models/{name}.json" for name in ("deepseek-v3", "qwen3-30b-a3b"))
SMALL = {"hidden_size": 512, "num_attention_heads": 4, "intermediate_size": 1024}
SMALL_MOE = SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}


def shapes(config, **step):
    gemms = gemms_of(read_model(config), Step(**step), Types("bf16", "bf16"), gathers=False)
    return {name: (sizes.get("m") or len(sizes["groups"]), sizes["n"], sizes["k"]) for name, sizes in gemms}


def test_deepseek_v3_has_the_shapes_that_deepgemm_publishes():
    assert shapes(DEEPSEEK, tokens=1024, expert_parallel=8) == {
        "q_a + kv_a": (128, 2112, 7168),
        "q_b": (128, 24576, 1536),
        "kv_b": (128, 32768, 512),
        "o": (128, 7168, 16384),
        "router": (128, 256, 7168),
        "experts gate + up": (32, 4096, 7168),
        "experts down": (32, 7168, 2048),
        "shared gate + up": (128, 4096, 7168),
        "shared down": (128, 7168, 2048),
    }
    assert read_model(DEEPSEEK).quantized_dtypes() == ("fp8-block", "fp8-block")


def test_tensor_parallel_splits_heads_and_widths_and_copies_kv_heads():
    llama = {"hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8, "intermediate_size": 28672}
    assert list(shapes(llama, tokens=16, tensor_parallel=8).values()) == [
        (16, 1280, 8192), (16, 8192, 1024), (16, 7168, 8192), (16, 8192, 3584),
    ]  # fmt: skip
    split = shapes(QWEN, tokens=16, tensor_parallel=8)
    assert (split["qkv"], split["experts down"]) == ((16, (4 + 2) * 128, 2048), (128, 2048, 96))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "gpu", "dtype", "word"),
    [
        ("deepgemm", "h100", "fp8-block", "block_m="),
        ("cutlass", "b200", "nvfp4", "Nvf4Sm100"),
        ("triton", "h100", "bf16", "num_warps="),
        ("tilegemm", "b200", "bf16", "Config(scheduler="),
    ],
)
def test_each_pick_is_in_its_librarys_terms_and_can_be_run_again(library, gpu, dtype, word):
    table = tilesim.layer(SMALL_MOE, 48, library=library, gpu=gpu, dtype=dtype, jobs=1)
    assert table.times_us[48] == pytest.approx(sum(gemm.result.time_us for gemm in table.gemms))
    assert word in table.gemms[-1].kernel
    for gemm in table.gemms:
        assert tilesim.simulate(**gemm.parameters).time_us == pytest.approx(gemm.result.time_us)


@pytest.mark.slow
def test_the_command(cli):
    Path("config.json").write_text(json.dumps({"text_config": SMALL, "model_type": "[bold]mine"}), "utf-8-sig")
    shown = cli("layer . --tokens 16,64 --for deepgemm --jobs 1 --out layer.csv")
    assert shown.status == 0
    assert "[bold]mine" in shown.out
    assert len(Path("layer.csv").read_text().splitlines()) == 1 + 2 * 4


@pytest.mark.parametrize(
    ("config", "keywords", "cause"),
    [
        ({"hidden_size": 8}, {}, "num_attention_heads"),
        (SMALL, {"tensor_parallel": 3}, "does not divide among 3"),
        (SMALL, {"expert_parallel": 2}, "no experts"),
        (SMALL, {"library": "cublas"}, "cutlass"),
        (SMALL, {"library": "tilegemm", "dtype": "mxfp8", "gpu": "b200"}, "tilegemm"),
        (SMALL | {"quantization_config": {"quant_method": "awq"}}, {}, "awq"),
        (SMALL, {"tile": "128x128x64"}, "does not apply to a layer"),
    ],
)
def test_bad_input(config, keywords, cause):
    with pytest.raises(tilesim.InputError, match=cause):
        tilesim.layer(config, 16, **keywords)
