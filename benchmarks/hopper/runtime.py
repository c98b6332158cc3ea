"""Plans with chosen bounds and splits, through the attune package's binding of the C API."""

from ctypes import Structure
from dataclasses import dataclass

import torch

from attune import _runtime


@dataclass
class Cache:
    """K and V with their lengths: [tokens, heads, dim] when packed, or [pages, page size, heads, dim]."""

    k: torch.Tensor
    v: torch.Tensor
    cu_seqlens_k: torch.Tensor | None = None
    seq_lens: torch.Tensor | None = None
    block_table: torch.Tensor | None = None


def _rows(tensor: torch.Tensor) -> Structure:
    strides = [0, *(stride * tensor.element_size() for stride in tensor.stride()[:-1])]
    rows: Structure = _runtime.Tensor(tensor.data_ptr(), *strides[-3:])
    return rows


def _address(indices: torch.Tensor | None) -> int:
    return 0 if indices is None else indices.data_ptr()


class Plan:
    """A bf16 plan and its workspace. The keywords are the fields of attune_plan_desc."""

    def __init__(self, context: _runtime.Context, **desc: int) -> None:
        self.plan = _runtime.Plan(context, _runtime.PlanDesc(dtype=_runtime.DTYPE_BF16, **desc))
        self.description = self.plan.description
        self.workspace = torch.empty(self.plan.workspace_bytes, dtype=torch.uint8, device="cuda")

    def launch(self, q: torch.Tensor, cu_seqlens_q: torch.Tensor, cache: Cache, o: torch.Tensor) -> None:
        kv = _runtime.Kv(k=_rows(cache.k), v=_rows(cache.v))
        kv.sequences.cu_seqlens, kv.sequences.seq_lens = (
            _address(cache.cu_seqlens_k),
            _address(cache.seq_lens),
        )
        if (table := cache.block_table) is None:
            kv.sequences.tokens = len(cache.k)
        else:
            kv.pages, kv.page_ids, kv.page_ids_size = len(cache.k), table.data_ptr(), table.shape[1]
            kv.page_ids_stride_bytes = table.stride(0) * table.element_size()
        self.plan.launch(
            _runtime.LaunchArgs(
                stream=torch.cuda.current_stream().cuda_stream,
                batch=len(cu_seqlens_q) - 1,
                scale=q.shape[-1] ** -0.5,
                q=_rows(q),
                queries=_runtime.Sequences(len(q), cu_seqlens_q.data_ptr()),
                kv=kv,
                o=_rows(o),
                workspace=self.workspace.data_ptr(),
                workspace_bytes=self.workspace.numel(),
            )
        )
