"""What attune tells vLLM that it can do. vLLM refuses anything else at start-up."""

from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend
from vllm.v1.attention.backend import AttentionBackend

from attune.integrations.vllm._attention import AttuneImpl, AttuneMetadataBuilder
from attune.integrations.vllm._mla import AttuneMLAImpl, AttuneMLAMetadataBuilder
from attune.integrations.vllm._sparse_mla import (
    RECORD_CACHE,
    AttuneSparseMLAImpl,
    AttuneSparseMLAMetadataBuilder,
)
from attune.integrations.vllm._steps import FP8_CACHES, is_invariant

# attune pads a head of another size, which would copy the whole cache at each call.
_HEAD_SIZES = range(16, 513, 8)


class _Declarations(AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "float16", "bfloat16", *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return "ATTUNE"

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def validate_configuration(cls, **layer: Any) -> list[str]:
        reasons: list[str] = super().validate_configuration(**layer)
        if layer.get("use_dcp") and is_invariant():
            reasons.append("attune is not batch-invariant under decode context parallelism")
        config = get_current_vllm_config_or_none()
        if config is not None and config.diffusion_config is not None:
            reasons.append("attune cannot mix causal and bidirectional requests, as diffusion models do")
        return reasons


class AttuneBackend(_Declarations):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_impl_cls() -> type[AttuneImpl]:
        return AttuneImpl

    @staticmethod
    def get_builder_cls() -> type[AttuneMetadataBuilder]:
        return AttuneMetadataBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size in _HEAD_SIZES

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return cls.supports_head_size(head_size_v)

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True


class AttuneMLABackend(_Declarations, MLACommonBackend):
    @staticmethod
    def get_impl_cls() -> type[AttuneMLAImpl]:
        return AttuneMLAImpl

    @staticmethod
    def get_builder_cls() -> type[AttuneMLAMetadataBuilder]:
        return AttuneMLAMetadataBuilder


class AttuneSparseMLABackend(AttuneMLABackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [*_Declarations.supported_kv_cache_dtypes, RECORD_CACHE]

    @staticmethod
    def get_impl_cls() -> type[AttuneSparseMLAImpl]:
        return AttuneSparseMLAImpl

    @staticmethod
    def get_builder_cls() -> type[AttuneSparseMLAMetadataBuilder]:
        return AttuneSparseMLAMetadataBuilder

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        """The bits depend on the order of each list, which the indexer does not promise."""
        return False

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *_: object
    ) -> str | None:
        if kv_cache_dtype == RECORD_CACHE and (head_size, dtype) != (576, torch.bfloat16):
            return f"attune reads {RECORD_CACHE} only for a bfloat16 model whose cached head size is 576"
        return None
