"""The sequences of a step, from SGLang's batch, whose lengths mean something else in each forward mode."""

from typing import NamedTuple

import torch
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.runtime_context import get_spec
from torch import Tensor


class Branches(NamedTuple):
    """A draft model decodes `width` branches of each request, as so many sequences.

    They share the request's row of `req_to_token`. After the keys that all have in common, each has `room`
    entries there, of which the first `drafted` are in use.
    """

    width: int = 1
    room: int = 0
    drafted: int = 0


NO_BRANCHES = Branches()


class Sequences(NamedTuple):
    rows: Tensor  # int64 [requests]: their rows of req_to_token.
    query_starts: Tensor  # int32 [sequences + 1]
    key_lengths: Tensor  # int32 [sequences], counting the new tokens.
    most_queries: int
    most_keys: int
    tokens: int | None  # The number of queries, if the host knows it.
    branches: Branches = NO_BRANCHES


def _uniform_lengths(batch: ForwardBatch, branches: Branches) -> tuple[int, int] | None:
    """Each sequence's queries, and how many of its keys `seq_lens` leaves out. None if the queries vary."""
    if batch.forward_mode.is_target_verify():
        return batch.spec_info.draft_token_num, batch.spec_info.draft_token_num
    return (1, branches.drafted) if batch.forward_mode.is_decode() else None


def sequences_of(batch: ForwardBatch, context: int, captured: bool, branches: Branches) -> Sequences:
    """Waits for nothing. If the step is `captured`, the bounds hold for every replay."""
    requests, device = batch.batch_size, batch.seq_lens.device
    keys = batch.seq_lens[:requests].int()
    tokens: int | None
    if uniform := _uniform_lengths(batch, branches):
        most_queries, uncounted = uniform
        keys = keys + uncounted if uncounted else keys
        keys = keys.repeat_interleave(branches.width) if branches.width > 1 else keys
        tokens = len(keys) * most_queries
        starts = torch.arange(0, tokens + 1, most_queries, dtype=torch.int32, device=device)
    else:
        starts = torch.zeros(requests + 1, dtype=torch.int32, device=device)
        torch.cumsum(batch.extend_seq_lens[:requests], 0, dtype=torch.int32, out=starts[1:])
        on_host = None if captured else batch.extend_seq_lens_cpu
        most_queries, tokens = (max(on_host), sum(on_host)) if on_host else (len(batch.input_ids), None)
    # Under speculation the host does not know how many tokens the last step accepted.
    is_known = not captured and not get_spec().speculative_algorithm and batch.seq_lens_cpu is not None
    most_keys = max(int(batch.seq_lens_cpu.max()), 1) if is_known else context
    rows = batch.req_pool_indices[:requests].long()
    return Sequences(rows, starts, keys, most_queries, most_keys, tokens, branches)


def read_lengths(batch: ForwardBatch) -> tuple[list[int], list[int]]:
    """The query and key lengths, which waits for the device. Row 0 is the padding of a graph's batch."""
    sequences = sequences_of(batch, context=0, captured=True, branches=NO_BRANCHES)
    real = sequences.rows != 0
    return sequences.query_starts.diff()[real].tolist(), sequences.key_lengths[real].tolist()
