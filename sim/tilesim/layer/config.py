"""What a Hugging Face `config.json` says of a decoder layer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from tilesim.errors import InputError, from_validation, prefixed
from tilesim.files import PathLike, read_json
from tilesim.work.options import MAX_SIZE, Size, Whole

Count = Annotated[Whole, Field(ge=0, le=MAX_SIZE)]
ConfigSource = PathLike | Mapping[str, Any]
_BIASED = ("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl")  # their code gives Q, K and V a bias that no key shows


def _named(*names: str, default: Any = 0) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class Model(BaseModel):
    """Under `transformers`' own names. A size of 0 is a part that the model lacks."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), str_strip_whitespace=True, str_to_lower=True)

    model_type: str = ""
    hidden_size: Size
    num_attention_heads: Size
    num_key_value_heads: Count = 0
    head_dim: Count = 0
    attention_bias: bool = _named("attention_bias", "qkv_bias", default=False)
    intermediate_size: Count = 0
    hidden_act: str = _named("hidden_act", "hidden_activation", default="silu")

    q_lora_rank: Count = 0
    kv_lora_rank: Count = 0
    qk_nope_head_dim: Count = 0
    qk_rope_head_dim: Count = 0
    v_head_dim: Count = 0

    num_experts: Count = _named("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
    num_experts_per_tok: Count = _named("num_experts_per_tok", "experts_per_token", "moe_k", "moe_top_k")
    moe_intermediate_size: Count = 0
    n_shared_experts: Count = _named("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
    shared_expert_intermediate_size: Count = _named("shared_expert_intermediate_size", "shared_intermediate_size")

    dtype: str = _named("dtype", "torch_dtype", default="bfloat16")
    quantization_config: dict[str, Any] = {}

    @property
    def has_qkv_bias(self) -> bool:
        return self.attention_bias or self.model_type in _BIASED

    @property
    def is_gated(self) -> bool:
        return self.hidden_act in ("silu", "swish", "swiglu") or "gemma" in self.model_type

    @property
    def expert_size(self) -> int:
        return self.moe_intermediate_size or self.intermediate_size

    @property
    def shared_size(self) -> int:
        count = self.n_shared_experts or self.model_type.startswith("llama4")
        return self.shared_expert_intermediate_size or count * self.expert_size

    @property
    def plain_dtype(self) -> str:
        return "fp16" if self.dtype == "float16" else "bf16"

    def quantized_dtypes(self) -> tuple[str, str]:
        """The type of the dense GEMMs, and that of the experts'."""
        settings = self.quantization_config
        method = str(settings.get("quant_algo") or settings.get("format") or "").lower()
        method = f"{settings.get('quant_method', '')} {method}".strip()
        if not method:
            return self.plain_dtype, self.plain_dtype
        if method == "mxfp4":  # only gpt-oss's experts are
            return self.plain_dtype, "mxfp4"
        has_blocks = settings.get("weight_block_size") or "'block'" in str(settings.get("config_groups"))
        kinds = {name: name for name in ("nvfp4", "mxfp4", "mxfp8")} | {"int-quantized": "int8"}
        kinds |= dict.fromkeys(("fp8", "float-quantized"), "fp8-block" if has_blocks else "fp8")
        for word, dtype in kinds.items():
            if word in method:
                return dtype, dtype
        raise InputError(f"no dtype stands for its quantization, {method!r}; give the one that its GEMMs multiply in")


def read_model(source: ConfigSource) -> Model:
    """From the file, the folder that holds it, or its contents."""
    name, table = "the config", source
    if not isinstance(source, Mapping):
        path = Path(source, "config.json") if Path(source).is_dir() else Path(source)
        name, table = str(path), read_json(path)
    with prefixed(name):
        if not isinstance(table, Mapping):
            raise InputError("it is not a model's config, which is a JSON object")
        inner = table.get("text_config")
        keys = {**table, **inner} if isinstance(inner, Mapping) else table
        try:
            model = Model.model_validate({key: value for key, value in keys.items() if value is not None})
        except ValidationError as error:
            raise from_validation(error) from None
        if not model.expert_size:
            raise InputError("it has neither intermediate_size nor moe_intermediate_size")
        if model.num_experts > 1 and not model.num_experts_per_tok:
            raise InputError(f"it has {model.num_experts} experts, and no num_experts_per_tok")
        if model.kv_lora_rank and not (model.qk_nope_head_dim and model.v_head_dim):
            raise InputError("it has kv_lora_rank, and lacks qk_nope_head_dim or v_head_dim")
        return model
