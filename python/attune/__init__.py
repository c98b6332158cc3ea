"""attune's attention kernels for PyTorch. docs/pytorch.md is the manual."""

from attune import _pytorch_check  # noqa: F401

# isort: split
from attune import _native, flash_mla
from attune._aiter import mha_batch_prefill_func
from attune._append import append
from attune._attention import attention, attention_with_lse, build_work_list
from attune._flash import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
)
from attune._flash_package import install_as_flash_attn
from attune._flex import flex_attention, trace
from attune._merge import merge
from attune._native import InvalidPackError, NoKernelError, Plan
from attune._options import Options
from attune._plans import warm_up
from attune._settings import configure
from attune._trees import pack_tree_mask

__version__ = _native.version()
__all__ = [
    "InvalidPackError",
    "NoKernelError",
    "Options",
    "Plan",
    "append",
    "attention",
    "attention_with_lse",
    "build_work_list",
    "configure",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flash_mla",
    "flex_attention",
    "install_as_flash_attn",
    "merge",
    "mha_batch_prefill_func",
    "pack_tree_mask",
    "trace",
    "warm_up",
]
