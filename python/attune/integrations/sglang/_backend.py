"""The class that SGLang calls.

A step begins in `init_forward_metadata`, or under a graph in `init_forward_metadata_in_graph`. That reads the
runner's fixed input tensors inside the graph, so a replay builds its own page tables and work lists.
"""

import math
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.verify_mask import VerifyMask
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

import attune
from attune import Options
from attune._geometry import new_lse
from attune.integrations._recording import StepRecorder, step_recorder
from attune.integrations._startup import prepare
from attune.integrations.sglang._examples import examples_of
from attune.integrations.sglang._layers import attention_modules, describe, pages_of
from attune.integrations.sglang._limits import refuse
from attune.integrations.sglang._sequences import NO_BRANCHES, Branches, read_lengths, sequences_of
from attune.integrations.sglang._step import Step, StepBuilder
from attune.integrations.sglang._trees import Trees


class AttuneBackend(AttentionBackend):  # type: ignore[misc]
    needs_cpu_seq_lens = False
    forward_metadata: Step | None

    def __init__(self, runner: ModelRunner, branches: Branches = NO_BRANCHES) -> None:
        self.req_to_token_pool = runner.req_to_token_pool
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.runner_ids = runner.runner_ids
        self._runner = runner
        self._branches = branches
        self._shards_keys: bool = get_parallel().attn_dcp_size > 1
        verifies = not runner.spec_algorithm.is_none() and not runner.is_draft_worker
        self._trees = Trees(runner) if verifies else None
        self._branching_trees = self._trees if self._trees and self._trees.can_branch else None

        sinks = dict(attention_modules(runner))
        self._layers = {module: describe(module, runner) for module in sinks}
        kinds = {layer.kind for layer in self._layers.values()}
        refuse({"draft trees in chunked attention": self._branching_trees and any(k.chunk for k in kinds)})
        self._builder = StepBuilder(runner, kinds)

        examples = examples_of(
            runner,
            ((module.layer_id, layer, sinks[module]) for module, layer in self._layers.items()),
            self._builder,
            self._branching_trees.masks if self._branching_trees else None,
        )
        # By whether a step has prompts.
        self._recorders: dict[bool, StepRecorder] = {}
        for has_prompts, seen in (True, examples.with_prompts), (False, examples.without_prompts):
            recorder = step_recorder(seen)
            if recorder and get_parallel().attn_tp_rank == 0 and not runner.is_draft_worker:
                self._recorders[has_prompts] = recorder
        prepare(examples.with_prompts + examples.without_prompts)

    def init_forward_metadata(self, forward_batch: ForwardBatch) -> None:
        # SGLang's warm-up batches have no requests.
        self._read_from_host(forward_batch, is_real=forward_batch.rids is not None)
        self._begin_step(forward_batch, captured=False)

    def init_forward_metadata_out_graph(self, forward_batch: ForwardBatch, in_capture: bool = False) -> None:
        if not in_capture:
            self._read_from_host(forward_batch, is_real=True)

    def init_forward_metadata_in_graph(self, forward_batch: ForwardBatch) -> None:
        self._begin_step(forward_batch, captured=True)

    def _read_from_host(self, batch: ForwardBatch, is_real: bool) -> None:
        # An idle rank replays the others' graph, with no sequence of its own.
        if getattr(batch, "actual_forward_mode", batch.forward_mode).is_idle() or not is_real:
            return
        if self._branching_trees and batch.forward_mode.is_target_verify():
            self._branching_trees.take(batch)
        if self._recorders:
            has_prompts = batch.forward_mode.is_extend_without_speculative()
            self._recorders[has_prompts].add(lambda: read_lengths(batch), has_prompts)

    def _begin_step(self, batch: ForwardBatch, captured: bool) -> None:
        # The last step's memory is free for this one. Its plans must go too: a capture follows its warm-up.
        self.forward_metadata = None
        if batch.forward_mode.is_idle() or batch.batch_size == 0:
            return
        sequences = sequences_of(batch, self.req_to_token_pool.row_width, captured, self._branches)
        slots = batch.out_cache_loc
        if self._branches.drafted:
            slots = slots.view(-1, self._branches.room)[:, self._branches.drafted - 1]
        trees = self._branching_trees if batch.forward_mode.is_target_verify() else None
        self.forward_metadata = self._builder.build(sequences, slots, trees.masks if trees else None)

    @property
    def requires_eager_metadata(self) -> bool:
        return bool(self._recorders or self._branching_trees)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        if self._trees and max_bs > len(self._trees.masks):
            self._trees.reserve(max_bs)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    @property
    def verify_mask(self) -> VerifyMask | None:
        return self._trees.verify_mask if self._trees else None

    def update_verify_buffers_to_fill_after_draft(self, spec_info: object, cuda_graph_bs: int | None) -> None:
        """The draft has written `verify_mask` itself, and nothing has read it yet."""

    @torch.compiler.disable  # type: ignore[misc]
    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: RadixAttention,
        forward_batch: ForwardBatch,
        save_kv_cache: bool = True,
        sinks: Tensor | None = None,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        **others: Any,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if others:
            refuse({f"a layer that passes {name}": value is not None for name, value in others.items()})
        step, described = self.forward_metadata, self._layers[layer]
        assert step is not None
        kind = described.kind
        q = _joined(q, q_rope, kind.heads, kind.dim)
        # Under decode context parallelism, SGLang merges the ranks' results of a decode.
        with_lse = self._shards_keys and forward_batch.forward_mode.is_decode()

        keys: Options | None = None
        if kind.expanded:
            assert k is not None and v is not None
            if forward_batch.mha_return_lse:
                refuse({"an MLA model that attends to its prefix in chunks": True})
        else:
            new_k, new_v = k, None if kind.absorbed else v
            k, v = pages_of(self.kv_layers.read(layer.layer_id), kind, self._runner.page_size)
            # A layer that shares another's cache has no keys of its own.
            if save_kv_cache and new_k is not None:
                new_k = _joined(new_k, k_rope, kind.kv_heads, kind.dim)
                slots = step.slots.get(kind.pool, forward_batch.out_cache_loc)[: len(new_k)]
                attune.append(k, None if kind.absorbed else v, new_k, new_v, slots, **described.descales)
            keys = step.pages[kind.pool]
            if self._shards_keys and not with_lse:
                # For a prompt, the model has gathered all the ranks' keys.
                gathered = forward_batch.attn_dcp_metadata
                k = gathered.dcp_kv_buffer[:, None]
                v = k[..., : kind.dim_v]
                keys = {"kv_indptr": gathered.dcp_kv_indptr, "kv_indices": gathered.dcp_kv_indices}

        values = described.values(sinks)
        key = (kind, sinks is None, len(q))
        if key not in step.plans:
            options = step.options(kind, keys or step.packed_keys()) | values
            step.plans[key] = attune.Plan(q, k, v, **options)
        out = _output(q, kind.dim_v, forward_batch, is_padded=step.sequences.tokens != len(q))
        lse = new_lse(q) if with_lse else None
        step.plans[key](q, k, v, out=out, lse=lse, **values)
        if lse is None:
            return out.flatten(1)
        # SGLang takes the LSE of a back end that it does not know to be in base 2.
        return out.flatten(1), (lse * math.log2(math.e)).T.contiguous()

    forward_decode = forward_extend


def _joined(rows: Tensor, rotary: Tensor | None, heads: int, dim: int) -> Tensor:
    """[tokens, heads, dim]. An MLA model may hand over the channels with a rotary embedding apart."""
    if rotary is None:
        return rows.reshape(-1, heads, dim)
    return torch.cat([part.reshape(len(rows), heads, -1) for part in (rows, rotary)], 2)


def _output(q: Tensor, dim: int, batch: ForwardBatch, is_padded: bool) -> Tensor:
    # Between the pieces of a prefill graph, SGLang would copy any other result to this tensor.
    given = batch._attn_output
    shape = (*q.shape[:2], dim)
    out: Tensor = q.new_empty(shape) if given is None else given.view(shape)
    # attune leaves padding rows alone, and later layers must not find NaN there.
    return out.zero_() if is_padded else out
