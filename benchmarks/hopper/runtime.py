"""Plans with chosen bounds, through the attune package's binding of the C API."""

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


def _key_lengths(cache: Cache) -> Structure:
    tokens = len(cache.k) if cache.block_table is None else 0
    lengths: Structure = _runtime.Sequences(tokens, _address(cache.cu_seqlens_k), _address(cache.seq_lens))
    return lengths


class Plan:
    """A bf16 plan and its workspace. The keywords are the fields of attune_plan_desc."""

    def __init__(self, context: _runtime.Context, **desc: int) -> None:
        self.plan = _runtime.Plan(context, _runtime.PlanDesc(dtype=_runtime.DTYPE_BF16, **desc))
        self.description = self.plan.description
        self.workspace = torch.empty(self.plan.workspace_bytes, dtype=torch.uint8, device="cuda")
        self.work_list: torch.Tensor | None = None

    def build_list(self, q: torch.Tensor, cu_seqlens_q: torch.Tensor, cache: Cache) -> None:
        """Later launches use it."""
        self.work_list = torch.empty(self.plan.work_list_bytes, dtype=torch.uint8, device="cuda")
        self.plan.build_work_list(
            _runtime.WorkListArgs(
                stream=torch.cuda.current_stream().cuda_stream,
                batch=len(cu_seqlens_q) - 1,
                queries=_runtime.Sequences(len(q), cu_seqlens_q.data_ptr()),
                keys=_key_lengths(cache),
                work_list=self.work_list.data_ptr(),
                work_list_bytes=self.work_list.numel(),
            )
        )

    def launch(self, q: torch.Tensor, cu_seqlens_q: torch.Tensor, cache: Cache, o: torch.Tensor) -> None:
        kv = _runtime.Kv(k=_rows(cache.k), v=_rows(cache.v), sequences=_key_lengths(cache))
        if (table := cache.block_table) is not None:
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
                work_list=_address(self.work_list),
            )
        )
