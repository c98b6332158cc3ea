"""MLA's prompts, over keys and values that vLLM has expanded from the latents and packed."""

from functools import partial

import torch
from torch import Tensor
from vllm.model_executor.layers.attention.mla_attention import MLACommonPrefillMetadata
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend

import attune
from attune._geometry import new_lse
from attune.integrations._recording import Lengths
from attune.integrations._startup import Example
from attune.integrations.vllm._metadata import AttuneMetadata, packed
from attune.integrations.vllm._steps import start_up, step_plans


def _as_lists(queries: Tensor, keys: Tensor) -> Lengths:
    return queries.tolist(), keys.tolist()


class AttuneMLAPrefillBackend(MLAPrefillBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTUNE"

    def supports_out(self) -> bool:
        return True

    def clone(self) -> "AttuneMLAPrefillBackend":
        """Every layer has an instance, but the one that runs is a copy that a builder makes at start-up."""
        copy: AttuneMLAPrefillBackend = super().clone()
        copy._start_up()
        return copy

    def _start_up(self) -> None:
        config = self.vllm_config
        q, v = (
            torch.empty(
                1, self.num_heads, size, dtype=config.model_config.dtype, device=config.device_config.device
            )
            for size in (self.qk_nope_head_dim + self.qk_rope_head_dim, self.v_head_dim)
        )
        new, context = (
            Example(q, q, v, AttuneMetadata.example(q.device, causal).over_own_tokens())
            for causal in (True, False)
        )
        self._new_recorder, self._context_recorder = start_up(config, [new], [context])

    def prepare_metadata(self, prefill_metadata: MLACommonPrefillMetadata) -> None:
        super().prepare_metadata(prefill_metadata)
        queries, context = prefill_metadata.query_lens_cpu, prefill_metadata.chunked_context
        self._new_recorder.add_lengths(partial(_as_lists, queries, queries))
        for chunk in context.chunks if context else ():
            self._context_recorder.add_lengths(
                partial(_as_lists, queries[chunk.request_slice], chunk.seq_lens)
            )

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        plans = step_plans()
        if self not in plans:
            queries = self._prefill_metadata.query_start_loc, self._prefill_metadata.max_query_len
            plans[self] = attune.Plan(q, k, v, **packed(*queries, *queries, causal=True))
        lse = new_lse(q) if return_softmax_lse else None
        out = plans[self](q, k, v, out, lse, scale=self.scale)
        return out if lse is None else (out, lse)

    def run_prefill_context_chunk(
        self,
        chunk: MLACommonPrefillMetadata.ContextChunk,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        # Only the first chunk's plan is kept. A step may have many more, and each plan holds a workspace.
        plans, kind = step_plans() if chunk.index == 0 else {}, (self, "context")
        if kind not in plans:
            options = packed(
                chunk.query_start_loc, chunk.max_query_len, chunk.cu_seq_lens, chunk.max_seq_len, False
            )
            plans[kind] = attune.Plan(q, k, v, **options)
        lse = new_lse(q)
        return plans[kind](q, k, v, out, lse, scale=self.scale), lse
