"""What a step's layers share: lengths, page tables, slots, masks and plans."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sglang.srt.layers.dcp.layout import get_dcp_lens, localize_dcp_indices
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_parallel
from torch import Tensor
from torch.nn.functional import pad

from attune import Options, Plan
from attune.integrations.sglang._indices import page_table, tree_mask
from attune.integrations.sglang._layers import Kind
from attune.integrations.sglang._sequences import Sequences


@dataclass
class Step:
    sequences: Sequences
    pages: dict[str, Options]  # By pool.
    slots: dict[str, Tensor]  # By pool, where the new tokens' slots are not the batch's own.
    tree_masks: dict[int | None, Options]  # By window.
    # The first layer of each kind makes a plan, and with it the work list.
    plans: dict[tuple[object, ...], Plan] = field(default_factory=dict)

    def options(self, kind: Kind, keys: Options) -> Options:
        """All that a plan needs but the layer's own values. `keys` says where each sequence's keys are."""
        window = kind.window
        if window is not None and self.tree_masks:
            # The mask has the exact window. This one is as wide as any node's, and lets the kernel skip keys.
            window += self.sequences.most_queries - 1
        return {
            "cu_seqlens_q": self.sequences.query_starts,
            "max_seqlen_q": self.sequences.most_queries,
            "max_seqlen_k": self.sequences.most_keys,
            "causal": kind.causal,
            "window_left": window,
            "window_right": None if kind.causal else window,
            "chunk": kind.chunk,
            **keys,
            **self.tree_masks.get(kind.window, {}),
        }

    def packed_keys(self) -> Options:
        return {"cu_seqlens_k": pad(self.sequences.key_lengths.cumsum(0).int(), (1, 0))}


class StepBuilder:
    """Enqueues all that reads the scheduler's tensors, which may change once the first layer starts."""

    def __init__(self, runner: ModelRunner, kinds: Iterable[Kind]) -> None:
        self._req_to_token = runner.req_to_token_pool.req_to_token
        self._pool = runner.token_to_kv_pool
        self._page_size: int = runner.page_size
        window_pool = self._pool.layer_router.sub_pool(IdSpaceKind.SLIDING_WINDOW)
        self._window_pool = None if window_pool is None else window_pool.name
        # Decode context parallelism deals a sequence's keys to the ranks in turn.
        self._ranks: int = get_parallel().attn_dcp_size
        self._rank: int = get_parallel().attn_dcp_rank if self._ranks > 1 else 0
        self._windows: dict[str, set[int | None]] = {}
        for kind in kinds:
            self._windows.setdefault(kind.pool, set()).add(kind.window)

    def build(self, sequences: Sequences, slots: Tensor, trees: Tensor | None) -> Step:
        step = Step(sequences, {}, {}, {})
        key_lengths = get_dcp_lens(sequences.key_lengths, self._ranks, self._rank)
        for pool, windows in self._windows.items():
            reach = None if None in windows else max(window or 0 for window in windows)
            if reach is not None and trees is not None:
                reach += sequences.most_queries - 1
            window_slots = self._pool.full_to_swa_index_mapping if pool == self._window_pool else None
            if window_slots is not None:
                step.slots[pool] = window_slots[slots]
            elif self._ranks > 1:
                step.slots[pool] = localize_dcp_indices(slots, self._ranks, self._rank)
            # The scheduler's page then spans the ranks, and each has a page's worth of it.
            page = self._page_size * self._ranks
            table = page_table(sequences, self._req_to_token, page, reach, window_slots)
            step.pages[pool] = {"block_table": table, "seqlens_k": key_lengths}
        if trees is not None:
            for window in set().union(*self._windows.values()):
                step.tree_masks[window] = tree_mask(sequences, trees[: len(key_lengths)], window)
        return step
