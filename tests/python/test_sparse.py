"""Token lists and page lists through `attention`. test_flash_mla.py has the records and the second pool."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
from reference import (
    BACKEND,
    HAS_GPU,
    assert_right,
    assert_same_bits,
    attend,
    attend_dense,
    forget_packs,
    ints,
    offsets,
    paginate,
    randn,
    random_sequences,
)
from sparse_reference import listed, random_lists, random_pool, random_records

import attune

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.fixture
def pools():
    return random_pool(20, 5, 2, 64), random_pool(20, 5, 2, 64)


def test_a_sequences_queries_share_its_list(pools):
    q, lists = randn(3, 2, 4, 64), random_lists(3, 70, 100)
    for lengths in (None, ints([70, 0, 33])):
        expected = attend_dense(q, *(listed(pool, lists, lengths) for pool in pools))
        assert_right(*attune.attention_with_lse(q, *pools, token_lists=lists, seqlens_k=lengths), expected)


def test_a_plans_layers_have_their_own_lists(pools):
    q, (first, second) = randn(3, 1, 4, 64), (random_lists(3, 70, 100) for _ in range(2))
    out = attune.Plan(q, *pools, token_lists=first)(q, *pools, token_lists=second)
    assert_right(out, None, attend_dense(q, *(listed(pool, second) for pool in pools)))


def test_over_65535_lists(pools):
    """In the simulator most sequences have no query, since it would take minutes to run them all."""
    batch, watched = 70000, [0, 65535, 69999]
    lists = random_lists(7, 20, 100).repeat(batch // 7, 1)
    if HAS_GPU:
        q = randn(batch, 1, 4, 64)
        q, out = q[watched], attune.attention(q, *pools, token_lists=lists)[watched]
    else:
        q, starts = randn(3, 1, 4, 64), offsets([int(row in watched) for row in range(batch)])
        out = attune.attention(q[:, 0], *pools, token_lists=lists, cu_seqlens_q=starts, max_seqlen_q=1)[
            :, None
        ]
    assert_right(out, None, attend_dense(q, *(listed(pool, lists[watched]) for pool in pools)))


def test_an_append_does_not_borrow_a_plan_with_lists(pools, monkeypatch):
    forget_packs(monkeypatch)
    attune.attention(randn(1, 1, 4, 64), *pools, token_lists=ints([[3]]))
    k_new, v_new = randn(2, 1, 2, 64)
    attune.append(*pools, k_new, v_new, torch.tensor([7]))
    assert_same_bits(pools[1][1, 2], v_new[0])


def test_page_lists_in_minimaxs_layout():
    """Each query is a sequence that ends with its own key, and the lists are [KV heads, tokens, entries]."""
    (keys,), (values,) = random_sequences([150])
    k, v, table = paginate([keys], [values], 32, 6)
    lengths = ints([150, 97, 20])
    chosen = ints([[[4, 0, 2], [-1, 3, 1], [0, -1, 5]], [[1, -1, 4], [3, 2, 0], [2, 0, -1]]])
    q = randn(3, 1, 4, 64)
    out = attune.attention(
        q, k, v, block_table=table.expand(3, -1), seqlens_k=lengths, page_lists=chosen.transpose(0, 1)
    )
    for token, length in enumerate(lengths.tolist()):
        for head in range(2):
            keep = torch.isin(torch.arange(length) // 32, chosen[head, token])
            group, own = slice(2 * head, 2 * head + 2), (slice(length), slice(head, head + 1))
            expected = attend(q[token, :, group], keys[own], values[own], keep=keep)
            assert_right(out[token, :, group], None, expected)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_call_writes_the_largest_scores_into_a_view(pools):
    def layer(q, lists, buffer):
        return attune.attention(q, *pools, token_lists=lists, largest_scores=buffer[1])

    q, lists, buffer = randn(3, 1, 2, 64), random_lists(3, 70, 100), torch.zeros(2, 3, 2, 1)
    torch.compile(layer, backend=BACKEND, fullgraph=True)(q, lists, buffer)
    scores = [
        torch.einsum("ihd,jhd->hij", query.double(), keys).amax(2) / 8
        for query, keys in zip(q, listed(pools[0], lists), strict=True)
    ]
    torch.testing.assert_close(buffer[1].double(), torch.stack(scores), atol=1e-4, rtol=0)
    assert not buffer[0].any()


def test_only_a_backward_pass_through_lists_is_an_error(pools):
    out = attune.attention(randn(1, 1, 4, 64).requires_grad_(), *pools, token_lists=ints([[3]]))
    with pytest.raises(NotImplementedError, match="token_lists has no backward pass"):
        out.sum().backward()


def test_the_index_check_reports_what_is_past_a_list_or_the_pool_and_no_padding(pools):
    q, lists = randn(2, 1, 4, 64), random_lists(2, 30, 100)
    with attune.configure(check_indices=True):
        with pytest.raises(RuntimeError, match=r"sequence 0: its entry \[1\] in token_lists is 100"):
            attune.attention(q, *pools, token_lists=lists)
        lists[0, 1] = -1
        out = attune.attention(q, *pools, token_lists=lists, seqlens_k=ints([30, 30]))
        assert_right(out, None, attend_dense(q, *(listed(pool, lists) for pool in pools)))
        with pytest.raises(RuntimeError, match=r"sequence 1: .*seqlens_k.* is 31"):
            attune.attention(q, *pools, token_lists=lists, seqlens_k=ints([30, 31]))


def test_the_check_names_the_second_list(pools):
    q, lists, (k, _) = randn(1, 1, 4, 64), ints([[0, 1, 2]]), pools
    call = partial(attune.attention, q, k, k[..., :32], token_lists=lists, second_pool=k[:1])
    with attune.configure(check_indices=True):
        with pytest.raises(RuntimeError, match=r"its entry \[2\] in second_lists is 99"):
            call(second_lists=ints([[0, -1, 99]]))
        with pytest.raises(RuntimeError, match="the length that second_lengths gives is 4"):
            call(second_lists=lists, second_lengths=ints([4]))


def test_bad_arguments_are_refused_by_name(pools):
    q, lists, (k, _) = randn(2, 1, 4, 64), random_lists(2, 8, 100), pools
    second = {"second_pool": k, "second_lists": lists}
    pages = {"token_lists": None, "block_table": lists, "seqlens_k": ints([1, 1])}
    for changes, message in (
        ({"token_lists": lists.long()}, "token_lists must be torch.int32"),
        ({"token_lists": lists[:1]}, r"token_lists must have the shape \[2, 8\]"),
        ({"token_lists": lists[:, :0]}, "at least one entry"),
        ({"block_table": lists}, "cannot go with page ids"),
        ({"causal": True}, "a listed token has no position"),
        ({"record": "v5"}, "record"),
        ({"record": "v4"}, "k must be torch.uint8"),
        ({"second_pool": k}, "second_pool and second_lists go together"),
        (second, "v must be a view of k"),
        ({"largest_scores": torch.empty(2, 4)}, r"largest_scores must have the shape \[2, 4, 1\]"),
        ({"page_lists": lists[:, None]}, "page_lists needs block_table"),
        (pages | {"page_lists": lists.view(2, 4, 2)}, "page_lists is .* must broadcast"),
        (pages | {"page_lists": lists[:, None]}, "page size that is a multiple of 32"),
    ):
        with pytest.raises(ValueError, match=message):
            attune.attention(q, *pools, **{"token_lists": lists} | changes)
    records = random_records("v4", 2, 4)[0][:, ::2]
    with pytest.raises(ValueError, match="k needs contiguous pages"):
        attune.attention(randn(2, 1, 4, 512), records, records[..., :512], token_lists=lists, record="v4")


def test_the_manuals_first_example_is_right():
    page = (Path(__file__).parents[2] / "docs/sparse.md").read_text()
    example, names = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {}
    exec(example if HAS_GPU else example.replace('"cuda"', '"cpu"'), names)
    keys = listed(names["cache"], names["slots"])
    assert_right(names["out"], None, attend_dense(names["q"], keys, [rows[..., :512] for rows in keys]))
