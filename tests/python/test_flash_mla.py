"""FlashMLA's functions, against float64."""

import inspect

import pytest
import torch
from reference import (
    BACKEND,
    HAS_GPU,
    assert_all_same_bits,
    assert_right,
    attend_dense,
    ints,
    on_both_chips,
    paginate,
    randn,
    require_gpu,
)
from sparse_reference import (
    assert_right_as_flash_mla,
    attend_as_flash_mla,
    listed,
    random_lists,
    random_pool,
    random_records,
)

import attune
from attune.flash_mla import FlashMLASchedMeta, flash_mla_sparse_fwd, flash_mla_with_kvcache, get_mla_metadata

pytestmark = pytest.mark.usefixtures("poisoned")
HEADS, SCALE = 4, 0.03


def sinks():
    """One takes no weight, and one all of it."""
    return torch.tensor([-torch.inf, torch.inf, 1.0, 4.0])


def test_the_signatures_are_flashmlas():
    for function, names in (
        (flash_mla_sparse_fwd, "q kv indices sm_scale d_v attn_sink topk_length"),
        (
            flash_mla_with_kvcache,
            """q k_cache block_table cache_seqlens head_dim_v tile_scheduler_metadata num_splits softmax_scale
            causal is_fp8_kvcache indices attn_sink extra_k_cache extra_indices_in_kvcache topk_length
            extra_topk_length""",
        ),
    ):
        assert list(inspect.signature(function).parameters) == names.split()
    schedule, splits = get_mla_metadata(ints([5]), 16, num_heads_k=1)
    assert isinstance(schedule, FlashMLASchedMeta) and splits is None


def prefill_inputs():
    lists = random_lists(4, 70, 100)
    lists[2] = -1
    kv = random_pool(100, 1, 1, 576)[:, 0]
    return randn(4, HEADS, 576), kv, lists[:, None], SCALE, 512, sinks(), ints([70, 33, 70, 0])


@on_both_chips
def test_sparse_prefill():
    q, kv, indices, *_, lengths = inputs = prefill_inputs()
    expected = attend_as_flash_mla(q, listed(kv[None], indices[:, 0], lengths), SCALE, 512, sinks())
    assert_right_as_flash_mla(*flash_mla_sparse_fwd(*inputs), expected)


@pytest.mark.usefixtures("fresh_compiler")
def test_sparse_prefill_compiles():
    inputs, compiled = prefill_inputs(), torch.compile(flash_mla_sparse_fwd, backend=BACKEND, fullgraph=True)
    assert_all_same_bits(compiled(*inputs), flash_mla_sparse_fwd(*inputs))


def test_a_graphs_replay_reads_the_lists_again():
    require_gpu()
    _, _, indices, *_, lengths = inputs = prefill_inputs()
    flash_mla_sparse_fwd(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = flash_mla_sparse_fwd(*inputs)
    indices.random_(1, 100)
    lengths.random_(70)
    graph.replay()
    assert_all_same_bits(results, flash_mla_sparse_fwd(*inputs))


def decode(q, cache, **options):
    return flash_mla_with_kvcache(q, cache, None, None, 512, *get_mla_metadata(), SCALE, **options)


def assert_right_decode(out, lse, q, keys, sink_logits=None):
    assert (out.shape, lse.shape) == ((*q.shape[:3], 512), (len(q), HEADS, q.shape[1]))
    expected = attend_as_flash_mla(q.flatten(0, 1), keys, SCALE, 512, sink_logits)
    assert_right_as_flash_mla(out.flatten(0, 1), None, lse.transpose(1, 2).flatten(0, 1), expected)


@pytest.mark.parametrize(
    ("device", "record", "dtype"),
    [("mi300x", "v3.2", torch.float8_e4m3fn), ("mi355x", "v4.1", torch.int8)],
    indirect=["device"],
)
def test_sparse_decode_over_records(record, dtype):
    cache, keys = random_records(record, 6, 16)
    q, lists, lengths = randn(3, 2, HEADS, keys.shape[-1]), random_lists(6, 50, 96), ints([50, 0, 21])
    out, lse = decode(
        q, cache.view(dtype), is_fp8_kvcache=True, indices=lists.view(3, 2, 50), topk_length=lengths
    )
    assert_right_decode(out, lse, q, listed(keys, lists, lengths.repeat_interleave(2)))


@pytest.mark.parametrize("device", ["mi300x"], indirect=True)
def test_v4s_two_pools_each_have_their_page_size_and_dialect():
    is_fnuz = not HAS_GPU or "gfx942" in getattr(torch.cuda.get_device_properties(0), "gcnArchName", "")
    dialect = torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn
    (window, window_keys), (extra, extra_keys) = (
        random_records("v4", 4, 16, dialect),
        random_records("v4", 40, 2),
    )
    q, lists, extra_lists = randn(3, 1, HEADS, 512), random_lists(3, 20, 64), random_lists(3, 45, 80)
    lengths, extra_lengths = ints([20, 0, 7]), ints([45, 13, 0])
    out, lse = decode(
        q,
        window.view(dialect),
        is_fp8_kvcache=True,
        indices=lists[:, None],
        attn_sink=sinks(),
        extra_k_cache=extra,
        extra_indices_in_kvcache=extra_lists[:, None],
        topk_length=lengths,
        extra_topk_length=extra_lengths,
    )
    both = zip(
        listed(window_keys, lists, lengths), listed(extra_keys, extra_lists, extra_lengths), strict=True
    )
    assert_right_decode(out, lse, q, [torch.cat(pair) for pair in both], sinks())


def test_dense_decode():
    """The second sequence has one key for two queries, and the third has none."""
    lengths = [70, 1, 0]
    keys = [randn(length, 1, 576) for length in lengths]
    cache, _, table = paginate(keys, keys, 64, 2)
    q = randn(3, 2, HEADS, 576)
    out, lse = flash_mla_with_kvcache(q, cache, table, ints(lengths), 512, *get_mla_metadata(), causal=True)
    exact_out, exact_lse = attend_dense(q, keys, [rows[..., :512] for rows in keys], causal=True)
    assert_right(out, lse, (exact_out, exact_lse.masked_fill(exact_lse.isinf(), torch.inf)))


def test_bad_arguments_are_refused_by_flashmlas_names():
    q, cache, indices = randn(2, 1, HEADS, 576), random_records("v3.2", 2, 4)[0], ints([[[1]], [[2]]])
    sparse = {"is_fp8_kvcache": True, "indices": indices}
    with attune.configure(generate=False):
        for pool, options, message in (
            (cache, {"is_fp8_kvcache": True}, "need indices"),
            (cache, {}, "give block_table and cache_seqlens"),
            (cache, {"indices": indices}, "needs is_fp8_kvcache"),
            (cache, sparse | {"causal": True}, "causal cannot go with indices"),
            (cache, sparse | {"indices": indices[:1]}, r"indices must have the shape \[2, 1, 1\]"),
            (cache, sparse | {"topk_length": ints([1])}, r"topk_length must have the shape \[2\]"),
            (cache, sparse | {"extra_k_cache": cache}, "go together"),
            (cache[..., :600], sparse, "656, 584 or 528 bytes, not 600"),
            (cache[..., :528], sparse, "v4.1 has 512 channels, not 576"),
        ):
            with pytest.raises(ValueError, match=message):
                decode(q, pool, **options)
