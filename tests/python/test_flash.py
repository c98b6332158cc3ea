import inspect

import pytest
import torch
from reference import (
    assert_right,
    assert_same_bits,
    attend_dense,
    attend_packed,
    copies_made,
    ints,
    offsets,
    paginate,
    randn,
    random_sequences,
)

import attune

SHARED = (
    "dropout_p=0.0 softmax_scale=None causal=False window_size=(-1,-1) softcap=0.0 alibi_slopes=None "
    "deterministic=False return_attn_probs=False"
)
SIGNATURES = {
    "flash_attn_func": f"q k v {SHARED}",
    "flash_attn_varlen_func": f"""
        q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {SHARED} block_table=None""",
    "flash_attn_kvpacked_func": f"q kv {SHARED}",
    "flash_attn_qkvpacked_func": f"qkv {SHARED}",
    "flash_attn_varlen_kvpacked_func": f"q kv cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {SHARED}",
    "flash_attn_varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {SHARED}",
    "flash_attn_with_kvcache": """
        q k_cache v_cache k=None v=None rotary_cos=None rotary_sin=None cache_seqlens=None
        cache_batch_idx=None cache_leftpad=None block_table=None softmax_scale=None causal=False
        window_size=(-1,-1) softcap=0.0 rotary_interleaved=True alibi_slopes=None num_splits=0
        return_softmax_lse=False""",
    "mha_batch_prefill_func": """
        q k v cu_seqlens_q kv_indptr kv_page_indices max_seqlen_q max_seqlen_k dropout_p=0.0
        softmax_scale=None logits_soft_cap=0.0 causal=False window_size=(-1,-1) alibi_slopes=None
        deterministic=False return_lse=False return_attn_probs=False out=None kv_last_page_lens=None
        block_table=None seqlen_k=None q_descale=None k_descale=None v_descale=None kv_block_descale=None
        sink_ptr=None sink_size=0""",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signature_is_the_original_one(name):
    parameters = inspect.signature(getattr(attune, name)).parameters.values()
    written = [
        str(parameter.replace(annotation=parameter.empty)).replace(" ", "") for parameter in parameters
    ]
    assert written == SIGNATURES[name].split()


@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (1, 300), (33, 130), (9, 4), (3, 0)])
def test_dense(queries, keys):
    q, k, v = randn(2, queries, 6, 64), randn(2, keys, 2, 64), randn(2, keys, 2, 64)
    out, lse, probabilities = attune.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert_right(out, lse, attend_dense(q, k, v, causal=True))
    assert probabilities.numel() == 0


@pytest.mark.parametrize("shape", [(0, 5, 2, 64), (2, 0, 2, 64)])
def test_no_queries(shape):
    k = randn(shape[0], 5, 2, 64)
    assert attune.flash_attn_func(randn(*shape), k, k, causal=True).shape == shape


def test_a_scale_of_zero_is_a_scale():
    q, k, v = randn(3, 1, 20, 2, 64)
    out = attune.flash_attn_func(q, k, v, softmax_scale=0.0, causal=True)
    assert_right(out, None, attend_dense(q, k, v, scale=0.0, causal=True))


def test_window_softcap_and_alibi_by_position():
    q, k, v = (
        randn(2, length, 4, dim, dtype=torch.float16) for length, dim in ((40, 72), (90, 72), (90, 40))
    )
    slopes = torch.rand(4) / 8
    out, lse, _ = attune.flash_attn_func(q, k, v, 0.0, 0.2, False, (20, 3), 2.5, slopes, True, True)
    assert_right(out, lse, attend_dense(q, k, v, scale=0.2, window=(20, 3), softcap=2.5, slopes=slopes))


@pytest.mark.parametrize("order", ["BSNHD", "BNHSD", "SBHND"])
def test_strided_inputs_are_read_where_they_lie(order):
    sizes = {"B": 2, "S": 37, "N": 3, "H": 2, "D": 64}
    q, k, v = torch.einsum(f"{order}->NBSHD", randn(*(sizes[axis] for axis in order)))
    with copies_made() as sizes:
        out = attune.flash_attn_func(q, k, v, causal=True)
    assert_right(out, None, attend_dense(q, k, v, causal=True))
    assert sizes == []


def test_inputs_that_no_kernel_can_read_are_copied():
    q, k, v = randn(1, 20, 2, 128)[..., ::2], randn(1, 20, 2, 65)[..., 1:], randn(1, 20, 2, 68)[..., :64]
    with copies_made() as sizes:
        out = attune.flash_attn_func(q, k, v, causal=True)
    assert_right(out, None, attend_dense(q, k, v, causal=True))
    assert sizes == [20 * 2 * 64] * 3


@pytest.mark.parametrize("paged", [False, True])
def test_varlen(paged):
    lengths_q, lengths_k = [5, 0, 70, 1], [50, 7, 70, 0]
    q, (keys, values) = randn(76, 4, 64), random_sequences(lengths_k)
    k, v, table = paginate(keys, values, 16, 6) if paged else (torch.cat(keys), torch.cat(values), None)
    out, lse, _ = attune.flash_attn_varlen_func(
        q,
        k,
        v,
        offsets(lengths_q),
        offsets(lengths_k),
        70,
        70,
        causal=True,
        return_attn_probs=True,
        block_table=table,
    )
    assert_right(out, lse, attend_packed(q, lengths_q, keys, values, causal=True))


def test_varlen_queries_may_be_padded_past_the_last_sequence():
    q, (keys, values) = randn(64, 4, 64), random_sequences([30, 9])
    out = attune.flash_attn_varlen_func(
        q, torch.cat(keys), torch.cat(values), offsets([1, 1]), offsets([30, 9]), 1, 30, causal=True
    )
    assert_right(out[:2], None, attend_packed(q[:2], [1, 1], keys, values, causal=True))


@pytest.mark.parametrize("storage", ["dense", "indexed", "paged"])
@pytest.mark.parametrize("splits", [0, 3])
def test_kvcache_appends_in_place(storage, splits):
    lengths, new = [200, 3, 17], 3
    q, (keys, values) = randn(3, new, 4, 64), random_sequences(lengths)
    k, v = (torch.stack([sequence[-new:] for sequence in sequences]) for sequences in (keys, values))
    k_full, v_full, table = paginate(keys, values, *((16, 16) if storage == "paged" else (256, 1)))
    place = {"block_table": table} if storage == "paged" else {"cache_batch_idx": table[:, 0]}
    if storage == "dense":
        # It has room for one more sequence.
        order = table[[0, 1, 2, 0], 0]
        k_full, v_full, table, place = k_full[order], v_full[order], ints([[0], [1], [2]]), {}

    # One pool holds both, as vLLM's does.
    full = torch.stack([k_full, v_full], 1)
    pool = full.clone()
    for row, length in zip(table, lengths, strict=True):
        token = torch.arange(length - new, length)
        pool[row[token // pool.shape[2]], :, token % pool.shape[2]] = torch.nan
    before = ints(lengths) - new
    out, lse = attune.flash_attn_with_kvcache(
        q,
        *pool.unbind(1),
        k,
        v,
        cache_seqlens=before,
        causal=True,
        num_splits=splits,
        return_softmax_lse=True,
        **place,
    )
    assert_right(out, lse, attend_dense(q, keys, values, causal=True))
    assert torch.equal(pool.nan_to_num(99), full.nan_to_num(99))
    assert_same_bits(before, ints(lengths) - new)


def test_kvcache_lengths_and_left_padding():
    q, k, v = randn(2, 1, 4, 64), *randn(2, 2, 100, 2, 64)
    assert_right(attune.flash_attn_with_kvcache(q, k, v, causal=True), None, attend_dense(q, k, v))
    k[:, 70:] = k[1, :21] = torch.nan
    out = attune.flash_attn_with_kvcache(q, k, v, cache_seqlens=70, cache_leftpad=ints([0, 21]), causal=True)
    assert_right(out, None, attend_dense(q, [k[0, :70], k[1, 21:70]], [v[0, :70], v[1, 21:70]]))


def test_a_mask_and_a_bias_may_be_wider_than_max_seqlen_k():
    q, (k, v) = randn(2, 3, 2, 64), randn(2, 2, 40, 2, 64)
    keep, bias = torch.rand(2, 40) < 0.7, torch.randn(3, 40)
    wide = attune.attention(q, k, v, seqlens_k=ints([30, 30]), max_seqlen_k=30, key_mask=keep, bias=bias)
    assert torch.equal(
        wide, attune.attention(q, k[:, :30], v[:, :30], key_mask=keep[:, :30], bias=bias[:, :30])
    )


def test_too_large_a_head_is_refused():
    with pytest.raises(NotImplementedError, match="head sizes"):
        attune.flash_attn_func(*randn(3, 1, 4, 2, 600))


@pytest.mark.parametrize("paged", [False, True])
def test_kvcache_appends_with_a_head_size_that_no_kernel_has(paged):
    q, (k, v), (k_cache, v_cache) = randn(2, 3, 4, 59), randn(2, 2, 3, 2, 59), randn(2, 2, 16, 2, 59)
    keys, values = k_cache.clone(), v_cache.clone()
    keys[:, 9:12], values[:, 9:12] = k, v
    table = ints([[0], [1]]) if paged else None
    out = attune.flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, cache_seqlens=9, block_table=table, causal=True
    )
    assert_right(out, None, attend_dense(q, keys[:, :12], values[:, :12], causal=True))
    assert torch.equal(k_cache, keys)
    assert torch.equal(v_cache, values)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("q must be torch.bfloat16", lambda q: attune.flash_attn_func(*[q.float()] * 3)),
        ("v must be torch.bfloat16", lambda q: attune.flash_attn_func(q, q, q.half())),
        ("v must have the shape", lambda q: attune.flash_attn_func(q, q, q[:, :2])),
        ("k must have the shape", lambda q: attune.flash_attn_func(q, q[..., :32], q)),
        (r"k must be \[batch", lambda q: attune.flash_attn_func(q, q[:1], q[:1])),
        ("heads", lambda q: attune.flash_attn_func(q, q[:, :, :2], q[:, :, :2], causal=True)),
        ("qkv must be", lambda q: attune.flash_attn_qkvpacked_func(q)),
        ("kv must be", lambda q: attune.flash_attn_kvpacked_func(q, torch.stack([q] * 3, 2))),
        ("probability", lambda q: attune.flash_attn_func(q, q, q, 1.0)),
        ("probability", lambda q: attune.flash_attn_func(q, q, q, -0.1)),
        ("softcap", lambda q: attune.flash_attn_func(q, q, q, softcap=-1.0)),
        (
            "int32",
            lambda q: attune.flash_attn_with_kvcache(q, q, q, cache_seqlens=ints([1, 1]).long(), causal=True),
        ),
        ("shape", lambda q: attune.flash_attn_with_kvcache(q, q, q, cache_seqlens=ints([1]), causal=True)),
        ("must fit", lambda q: attune.flash_attn_with_kvcache(q, q, q, q, q, cache_seqlens=1)),
        ("needs cache_seqlens", lambda q: attune.flash_attn_with_kvcache(q, q, q, q, q)),
        ("go together", lambda q: attune.flash_attn_with_kvcache(q, q, q, q, cache_seqlens=0)),
        ("out must have the shape", lambda q: attune.attention(q, q, q, out=q[:1])),
        (
            "out needs contiguous",
            lambda q: attune.attention(q, q, q, out=randn(2, 4, 3, 128)[..., ::2], causal=True),
        ),
    ],
)
def test_bad_arguments_are_named(message, call):
    with pytest.raises(ValueError, match=message):
        call(randn(2, 4, 3, 64))


def test_a_size_past_its_limit_is_named_as_it_is_and_not_rounded_up():
    q = randn(1, 1, 2, 64)
    k = q.expand(1, 2**30 + 5, 2, 64)
    with pytest.raises(ValueError, match=str(2**30 + 5)):
        attune.flash_attn_func(q, k, k)


def test_the_lse_under_causal_alibi_converts_to_flash_attentions_as_documented():
    q, k, v, slopes = randn(1, 3, 2, 64), randn(1, 40, 2, 64), randn(1, 40, 2, 64), torch.tensor([0.5, 0.03])
    _, lse, _ = attune.flash_attn_func(q, k, v, causal=True, alibi_slopes=slopes, return_attn_probs=True)
    places, keys = torch.arange(37, 40), torch.arange(40)
    scores = torch.einsum("bihd,bjhd->bhij", q.double(), k.double()) / 8 + slopes[:, None, None] * keys
    theirs = scores.masked_fill(keys > places[:, None], -torch.inf).logsumexp(-1)
    torch.testing.assert_close(lse + slopes[:, None] * places, theirs.float(), rtol=0, atol=3e-3)
