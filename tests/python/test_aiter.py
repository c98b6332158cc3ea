import pytest
import torch
from reference import (
    HAS_GPU,
    assert_right,
    attend_dense,
    attend_packed,
    ints,
    offsets,
    paginate,
    randn,
    random_sequences,
)

import attune

LENGTHS_Q, LENGTHS_K = [20, 1, 3], [75, 32, 3]
FP8 = torch.float8_e4m3fn
if HAS_GPU and torch.version.hip and "gfx942" in torch.cuda.get_device_properties(0).gcnArchName:
    FP8 = torch.float8_e4m3fnuz


def prefill(q, k, v, table, page_size, **options):
    pages = [-(-length // page_size) for length in LENGTHS_K]
    indices = torch.cat([row[:count] for row, count in zip(table, pages, strict=True)])
    if page_size > 1:
        options.setdefault("kv_last_page_lens", (ints(LENGTHS_K) - 1) % page_size + 1)
    return attune.mha_batch_prefill_func(
        q, k, v, offsets(LENGTHS_Q), offsets(pages), indices, 20, 75, causal=True, return_lse=True, **options
    )


@pytest.mark.parametrize("layout", ["tokens", "linear", "vectorized", "classic"])
def test_the_rank_of_k_gives_the_layout(layout):
    q, (keys, values) = randn(24, 4, 64), random_sequences(LENGTHS_K)
    page_size = 1 if layout == "tokens" else 16
    k, v, table = paginate(keys, values, page_size, 80 // page_size)
    if layout == "tokens":
        k, v = k[:, 0], v[:, 0]
    elif layout != "linear":
        k = k.unflatten(3, (8, 8)).permute(0, 2, 3, 1, 4).contiguous()
        v = v.permute(0, 2, 3, 1) if layout == "classic" else v.unflatten(1, (2, 8)).permute(0, 3, 1, 4, 2)
        v = v.contiguous()
    assert_right(*prefill(q, k, v, table, page_size), attend_packed(q, LENGTHS_Q, keys, values, causal=True))


def test_lengths_may_be_given_twice_or_for_a_larger_batch():
    q, (keys, values) = randn(24, 4, 64), random_sequences(LENGTHS_K)
    k, v, table = paginate(keys, values, 16, 5)
    expected = attend_packed(q, LENGTHS_Q, keys, values, causal=True)
    assert_right(*prefill(q, k, v, table, 16, seqlen_k=ints(LENGTHS_K)), expected)
    assert_right(*prefill(q, k, v, table, 16, kv_last_page_lens=ints([11, 16, 3, 0, 0])), expected)


def test_a_block_table_with_sinks_writes_only_the_given_slice():
    q, (keys, values), sinks = randn(24, 4, 64), random_sequences(LENGTHS_K), torch.randn(4)
    k, v, table = paginate(keys, values, 16, 5)
    buffer = torch.full((26, 6, 64), torch.nan, dtype=q.dtype)
    out = attune.mha_batch_prefill_func(
        *(q, k, v, offsets(LENGTHS_Q), None, None, 20, 75),
        logits_soft_cap=3.0,
        causal=True,
        window_size=(9, 0),
        out=buffer[1:25, 1:5],
        block_table=table,
        seqlen_k=ints(LENGTHS_K),
        sink_ptr=sinks,
        sink_size=2,
    )
    expected = attend_packed(
        q, LENGTHS_Q, keys, values, window=(9, 0), sink_tokens=2, softcap=3.0, sinks=sinks
    )
    assert_right(buffer[1:25, 1:5], None, expected)
    assert out.data_ptr() == buffer[1, 1].data_ptr()
    assert buffer.isnan().sum() == buffer.numel() - out.numel()


@pytest.mark.parametrize("fp8_queries", [False, True])
def test_fp8(fp8_queries):
    q = randn(24, 4, 64, dtype=FP8 if fp8_queries else torch.bfloat16)
    keys, values = ([sequence.to(FP8) for sequence in part] for part in random_sequences(LENGTHS_K))
    scales = {"k_descale": torch.tensor([0.5]), "v_descale": torch.tensor([[3.0, 0.25]])}
    if fp8_queries:
        scales["q_descale"] = torch.tensor([1.5])
    out, lse = prefill(q, *paginate(keys, values, 16, 5), 16, **scales)
    keys, values = [k.double() * 0.5 for k in keys], [v.double() * scales["v_descale"].T for v in values]
    expected = attend_packed(q.double() * (1.5 if fp8_queries else 1), LENGTHS_Q, keys, values, causal=True)
    assert out.dtype == torch.bfloat16
    assert_right(out, None if fp8_queries else lse, expected, (4e-2, 1e-1) if fp8_queries else None)


def test_what_is_missing_is_refused():
    q, pool, one = randn(1, 2, 64), randn(1, 16, 2, 64), offsets([1])
    arguments = (q, pool, pool, one, one, ints([0]), 1, 16)
    with pytest.raises(NotImplementedError, match="dropout's mask"):
        attune.mha_batch_prefill_func(*arguments, dropout_p=0.5, return_attn_probs=True)
    with pytest.raises(NotImplementedError, match="each page"):
        attune.mha_batch_prefill_func(*arguments, kv_block_descale=torch.ones(1, 2, 2))
    with pytest.raises(ValueError, match="kv_last_page_lens"):
        attune.mha_batch_prefill_func(*arguments)
    with pytest.raises(ValueError, match="k_descale"):
        attune.mha_batch_prefill_func(
            *arguments, causal=True, kv_last_page_lens=ints([1]), k_descale=torch.ones(1)
        )


@pytest.mark.parametrize("page_size", [1, 16])
def test_seqlen_k_counts_only_where_nothing_else_gives_the_lengths(page_size):
    q, (keys, values) = randn(24, 4, 64), random_sequences(LENGTHS_K)
    pages = (*paginate(keys, values, page_size, 80 // page_size), page_size)
    expected = attend_packed(q, LENGTHS_Q, keys, values, causal=True)
    assert_right(*prefill(q, *pages, seqlen_k=ints([70, 7, 3])), expected)
    assert_right(*prefill(q, *pages, seqlen_k=ints(LENGTHS_K), kv_last_page_lens=None), expected)


@pytest.mark.parametrize("last", [0, 16])
@pytest.mark.parametrize("checks", [False, True])
def test_pages_of_one_token_are_full_whatever_kv_last_page_lens_says(last, checks):
    q, (keys, values) = randn(24, 4, 64), random_sequences(LENGTHS_K)
    with attune.configure(check_indices=checks):
        result = prefill(q, *paginate(keys, values, 1, 80), 1, kv_last_page_lens=ints([last] * 3))
    assert_right(*result, attend_packed(q, LENGTHS_Q, keys, values, causal=True))


def test_a_window_size_of_three():
    q, (keys, values) = randn(24, 4, 64), random_sequences(LENGTHS_K)
    result = prefill(q, *paginate(keys, values, 16, 5), 16, window_size=(9, 0, 4), sink_size=2)
    assert_right(*result, attend_packed(q, LENGTHS_Q, keys, values, window=(9, 0), sink_tokens=2))
    q, k, v = randn(3, 1, 30, 2, 64)
    out = attune.flash_attn_func(q, k, v, window_size=(9, 0, 2))
    assert_right(out, None, attend_dense(q, k, v, window=(9, 0), sink_tokens=2))
