"""The keywords of `attention`. They are also the operators' schema."""

from collections.abc import Sequence
from typing import TypedDict

from torch import Tensor


class Options(TypedDict, total=False):
    """Each is off if it is absent or None. Indices and lengths are int32, and are read on the device.

    Query i of a sequence stands at p = i + its keys - its queries, and sees key j if every mask lets it.
    """

    # Packed queries, [tokens, heads, dim], need both.
    cu_seqlens_q: Tensor | None  # [batch + 1]
    max_seqlen_q: int | None  # This and max_seqlen_k choose the kernel. A longer sequence is only slower.

    cu_seqlens_k: Tensor | None  # [batch + 1], for packed keys
    seqlens_k: Tensor | None  # [batch]: the keys in use, counting k_new
    starts_k: Tensor | None  # [batch]: that many of those are left padding
    max_seqlen_k: int | None  # By default, what the tensors can hold.

    # Paged keys have either a block table and seqlens_k, or the two lists.
    block_table: Tensor | None  # [batch, pages]
    kv_indptr: Tensor | None  # [batch + 1]
    kv_indices: Tensor | None
    kv_last_page_len: Tensor | None  # [batch]. Without it and seqlens_k, pages are full.

    # Shaped like q. They are first stored as each sequence's last keys and values, in place.
    k_new: Tensor | None
    v_new: Tensor | None

    causal: bool | None  # j <= p
    top_left: bool | None  # p = i
    window_left: int | None  # j >= p - window_left. A negative one is no bound.
    window_right: int | None  # j <= p + window_right
    # For these two, j and p count from the first key that key_mask keeps.
    sink_tokens: int | None  # This many first keys are exempt from window_left and a chunk's beginning.
    chunk: int | None  # j // chunk == p // chunk
    key_mask: Tensor | None  # bool [batch, keys]: True keeps a key.

    scale: float | None  # By default, dim ** -0.5.
    softcap: float | None  # softcap * tanh(score / softcap). 0 is off.
    alibi_slopes: Tensor | None  # float32 [heads] or [batch, heads]
    bias: Tensor | None  # Broadcast to [batch, heads, queries, keys], or if packed to [heads, tokens, keys].
    sinks: Tensor | None  # [heads]: a logit that takes weight and has no value.

    # For fp8. float32, broadcast to [batch, KV heads].
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None

    splits: int | None  # Into how many parts the keys are divided. 0 lets attune choose.

    # What the errors of check_indices call the tensors above, such as "seqlens_k=lengths starts_k=padding".
    index_names: str | None

    work_list: Tensor | None  # What build_work_list made for this step.

    # uint8. Query i of sequence b sees key j if bit i * its keys + j is set, from the byte at its offset.
    tree_mask: Tensor | None
    tree_mask_offsets: Tensor | None  # [batch]

    dropout: float | None  # This share of the weights is dropped. The mask depends on the next three.
    dropout_seed: Tensor | None  # int64 [2]. By default it is drawn from PyTorch's generator.
    dropout_sequence_ids: Tensor | None  # [batch]. By default they count from 0.
    dropout_first_head: int | None  # The number of query head 0 in the whole model.

    # Functions as text, such as "score - t0_f32[h] * abs(p - k)". docs/expressions.md defines it.
    score_mod: str | None  # It takes the place of the softcap.
    mask_mod: str | None
    captured: Sequence[Tensor] | None  # t0, t1, ... They get no gradients.
    floats: Sequence[float] | None  # f0, f1, ...
    ints: Sequence[int] | None  # i0, i1, ...
    # uint8 [batch or 1, heads or 1, blocks of queries, blocks of keys]. 0 hides a block, in 1 mask_mod is
    # asked, and 2 keeps all of it.
    block_map: Tensor | None
    block_size: Sequence[int] | None  # Its queries and its keys. By default 128 of each.

    # The rest have no backward pass, so the training operators' arguments end here. See docs/sparse.md.
    token_lists: Tensor | None  # [batch, entries] of slots in k. -1 is skipped, and seqlens_k counts entries.
    record: str | None  # "v3.2", "v4" or "v4.1": k holds DeepSeek's records, and v gives only its width.
    second_pool: Tensor | None  # Like k, with pages of its own.
    second_lists: Tensor | None  # [batch, entries] of slots in that pool
    second_lengths: Tensor | None  # [batch]
    page_lists: Tensor | None  # [batch, KV heads, entries]: which of the sequence's pages are seen
    largest_scores: Tensor | None  # Written: float32, shaped like the LSE.
    flash_mla_lse: bool | None  # The LSE leaves out the sink, and is +inf for a query that sees no key.
