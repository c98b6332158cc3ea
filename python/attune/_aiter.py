"""AITER's paged prefill, with its signature."""

from torch import Tensor

from attune._attention import attention, attention_with_lse
from attune._flash import score_options
from attune._geometry import require


def mha_batch_prefill_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    kv_indptr: Tensor | None,
    kv_page_indices: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    logits_soft_cap: float = 0.0,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    out: Tensor | None = None,
    kv_last_page_lens: Tensor | None = None,
    block_table: Tensor | None = None,
    seqlen_k: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    kv_block_descale: Tensor | None = None,
    sink_ptr: Tensor | None = None,
    sink_size: int = 0,
) -> Tensor | tuple[Tensor, ...]:
    """Packed queries over pages. It returns out, then lse and an empty tensor if each is asked for.

    k's rank gives the layout: a pool of tokens [N, H, D], pages [N, P, H, D], or vectorized pages
    [N, H, D / x, P, x]. As in AITER, `block_table` with `seqlen_k` takes the place of the three page lists,
    and the sink tokens are `sink_size`, whatever a third entry of `window_size` says.
    """
    if return_attn_probs and dropout_p:
        raise NotImplementedError("attune does not return dropout's mask for paged KV")
    if kv_block_descale is not None:
        raise NotImplementedError("attune has no scales for each page: give k_descale and v_descale")
    if k.dim() == 3:
        k, v = k.unsqueeze(1), v.unsqueeze(1)
    options = score_options(softmax_scale, causal, window_size, logits_soft_cap, alibi_slopes, dropout_p)
    options |= {
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": max_seqlen_q,
        "max_seqlen_k": max_seqlen_k,
        "q_descale": q_descale,
        "k_descale": k_descale,
        "v_descale": v_descale,
        "sinks": sink_ptr,
        "sink_tokens": sink_size,
        "index_names": "seqlens_k=seqlen_k kv_indices=kv_page_indices kv_last_page_len=kv_last_page_lens",
    }
    if block_table is not None:
        options |= {"block_table": block_table, "seqlens_k": seqlen_k}
    else:
        require(kv_page_indices is not None, "give kv_page_indices or block_table")
        options |= {"kv_indptr": kv_indptr, "kv_indices": kv_page_indices}
        # Where the lists give the lengths, AITER ignores seqlen_k. It takes a page of one token to be full.
        has_partial_pages = k.dim() != 4 or k.shape[1] != 1
        if has_partial_pages and kv_last_page_lens is not None:
            # Engines pass a buffer that is made for the largest batch.
            options["kv_last_page_len"] = kv_last_page_lens[: len(cu_seqlens_q) - 1]
        elif has_partial_pages:
            require(seqlen_k is not None, "pages of more than one token need kv_last_page_lens")
            options["seqlens_k"] = seqlen_k

    results: tuple[Tensor, ...]
    if return_lse:
        results = attention_with_lse(q, k, v, out=out, **options)
    else:
        results = (attention(q, k, v, out=out, **options),)
    if return_attn_probs:
        results += (q.new_empty(0),)
    return results if len(results) > 1 else results[0]
