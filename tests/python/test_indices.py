"""Bad lengths and page ids: they harm no other data, and check_indices names them."""

import os
import subprocess
import sys

import pytest
import torch
from reference import HAS_GPU, assert_right, assert_same_bits, attend_dense, ints, offsets, randn

import attune

TABLE = [[0, 1], [2, 3]]


def decode(cache_seqlens, table=TABLE, **options):
    q, pools, new = randn(2, 1, 2, 64), randn(2, 8, 16, 2, 64), randn(2, 2, 1, 2, 64)
    before = pools.clone()
    out = attune.flash_attn_with_kvcache(
        q, *pools, *new, cache_seqlens=ints(cache_seqlens), block_table=ints(table), causal=True, **options
    )
    return q, before, pools, new, out


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize(
    ("length", "table"),
    [(length, TABLE) for length in (32, 2**31 - 2, 2**31 - 1, -9)]
    + [(20, [[0, page], [2, 3]]) for page in (8, -1)],
)
def test_an_append_that_does_not_fit_is_dropped(length, table, invariant):
    with attune.configure(invariant=invariant):
        q, expected, pools, new, out = decode([length, 5], table)
    expected[:, 2, 5] = new[:, 1, 0]
    assert_same_bits(pools, expected)
    assert_right(out[1:], None, attend_dense(q[1:], *expected[:, 2:3, :6], causal=True))
    if length == 32:
        assert_right(out[:1], None, attend_dense(q[:1], *expected[:, None, :2].flatten(2, 3)))


@pytest.mark.parametrize("filler", [0, -1])
def test_a_length_that_reaches_a_tables_filler_writes_to_the_page_that_it_names(filler):
    _, expected, pools, new, _ = decode([20, 16], [[0, 1], [2, filler]])
    expected[:, 1, 4] = new[:, 0, 0]
    if filler == 0:
        expected[:, 0, 0] = new[:, 1, 0]
    assert_same_bits(pools, expected)


def test_a_dense_cache_keeps_its_next_sequence():
    q, caches, new = randn(2, 3, 2, 64), randn(2, 2, 32, 2, 64), randn(2, 2, 3, 2, 64)
    expected = caches.clone()
    out = attune.flash_attn_with_kvcache(q, *caches, *new, cache_seqlens=ints([31, 0]), causal=True)
    expected[:, 0, 31], expected[:, 1, :3] = new[:, 0, 0], new[:, 1]
    assert_same_bits(caches, expected)
    # The one query whose key fits is where it would have been.
    assert_right(out[:1, :1], None, attend_dense(q[:1, :1], *expected[:, :1]))


def test_no_key_is_read_past_a_mask_or_a_bias():
    q, k, v, bias = randn(1, 1, 2, 64), randn(1, 99, 2, 64), randn(1, 99, 2, 64), torch.zeros(1, 2, 1, 17)
    keep = torch.ones(1, 17, dtype=torch.bool)
    out = attune.attention(q, k, v, seqlens_k=ints([99]), max_seqlen_k=17, key_mask=keep, bias=bias)
    assert_right(out, None, attend_dense(q, k[:, :17], v[:, :17]))


def varlen(cu_q=(0, 2, 3), cu_k=(0, 20, 25), longest=(2, 20), **options):
    k = randn(8, 16, 2, 64) if options else randn(25, 2, 64)
    attune.flash_attn_varlen_func(
        randn(3, 2, 64), k, k, ints(cu_q), ints(cu_k), *longest, causal=True, **options
    )


def prefill(indptr=(0, 2, 3), indices=(5, 6, 7), last=(4, 5)):
    q, pool = randn(3, 2, 64), randn(8, 16, 2, 64)
    lists = (offsets([2, 1]), ints(indptr), ints(indices))
    attune.mha_batch_prefill_func(q, pool, pool, *lists, 2, 20, causal=True, kv_last_page_lens=ints(last))


def by_index(indices):
    q, cache = randn(2, 1, 2, 64), randn(3, 16, 2, 64)
    attune.flash_attn_with_kvcache(q, cache, cache, cache_batch_idx=ints(indices), causal=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decode([32, 5]), "sequence 0: the length that cache_seqlens gives is 33, .* 0 to 32"),
        (lambda: decode([32, 5]), "a row of block_table has room for 32 keys"),
        (lambda: decode([2**31 - 1, 5]), "sequence 0: the length that cache_seqlens gives is 2147483647,"),
        (lambda: decode([3, -1]), "sequence 1: the number of keys that cache_seqlens gives is 0"),
        (lambda: decode([3, 20], [[0, 1], [2, 8]]), r"sequence 1: its entry \[1\] in block_table is 8"),
        (lambda: decode([20, 3], [[-1, 1], [2, 3]]), r"sequence 0: its entry \[0\] in block_table is -1"),
        (lambda: decode([3, 3], cache_leftpad=ints([0, 9])), r"cache_leftpad\[1\] is 9"),
        (lambda: by_index([0, 3]), r"sequence 1: its entry \[0\] in cache_batch_idx is 3"),
        (lambda: varlen(cu_q=(0, 2, 4)), r"cu_seqlens_q\[2\] is 4"),
        (lambda: varlen(cu_k=(0, 20, 19)), r"cu_seqlens_k\[2\] is 19"),
        (lambda: varlen(longest=(1, 20)), "queries that cu_seqlens_q gives is 2, .* 0 to 1"),
        (lambda: varlen(longest=(2, 19)), "keys that cu_seqlens_k gives is 20, .* 0 to 19"),
        (lambda: varlen(cu_k=(0, 20, 53), block_table=ints(TABLE)), "that cu_seqlens_k gives is 33"),
        (lambda: varlen(cu_k=(-9, 2**31 - 1, 0), block_table=ints(TABLE)), "gives is 2147483647,"),
        (lambda: prefill(indptr=(0, 2, 4)), r"kv_indptr\[2\] is 4"),
        (lambda: prefill(indices=(5, 6, 8)), r"its entry \[2\] in kv_page_indices is 8"),
        (lambda: prefill(last=(4, 17)), r"kv_last_page_lens\[1\] is 17"),
    ],
)
def test_the_check_names_the_callers_tensor(call, message):
    with attune.configure(check_indices=True), pytest.raises(RuntimeError, match=message):
        call()
    call()


def test_the_check_passes_a_right_call_and_changes_no_bit():
    results = []
    for checks in (False, True):
        torch.manual_seed(1)
        with attune.configure(check_indices=checks):
            results.append(decode([31, 5], [[0, 1], [2, -1]]))
            varlen()
            prefill()
    for first, second in zip(*results, strict=True):
        assert_same_bits(first, second)


def test_the_environment_turns_the_check_on():
    code = "import attune._settings as s; assert s.settings.check_indices"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ATTUNE_CHECK_INDICES": "1"}, check=True)


@pytest.mark.skipif(not HAS_GPU, reason="graphs need a GPU")
def test_a_captured_call_says_that_it_is_not_checked():
    q, graph = randn(1, 9, 2, 64), torch.cuda.CUDAGraph()
    with attune.configure(check_indices=True):
        expected = attune.flash_attn_func(q, q, q)
        with pytest.warns(UserWarning, match="captured graph"), torch.cuda.graph(graph):
            out = attune.flash_attn_func(q, q, q)
    graph.replay()
    assert_same_bits(out, expected)
