import pytest
import torch
from reference import assert_right, assert_right_gradients, attend, attend_dense, gradients, randn

import attune

pytestmark = pytest.mark.usefixtures("poisoned")


def exact_merge(out_a, lse_a, out_b, lse_b):
    lse = torch.logaddexp(lse_a, lse_b)
    a, b = ((part - lse).exp().transpose(-1, -2)[..., None] for part in (lse_a, lse_b))
    return a * out_a + b * out_b, lse


@pytest.mark.parametrize("shape", [(2, 9, 3, 64), (9, 3, 59)], ids=str)
def test_merge_and_its_gradients(shape):
    def new_result():
        return randn(*shape), torch.randn(shape[:-1]).transpose(-1, -2) * 3

    inputs = (*new_result(), *new_result())
    assert_right(*attune.merge(*inputs), exact_merge(*(x.double() for x in inputs)))
    assert_right_gradients(attune.merge, exact_merge, inputs, *new_result())


def test_two_halves_of_the_keys_merge_into_the_whole():
    inputs = randn(2, 10, 4, 64), *randn(2, 2, 30, 2, 64)

    def in_halves(q, k, v):
        # The first four queries see none of the last six keys.
        last = attune.attention_with_lse(q, k[:, 24:], v[:, 24:], causal=True)
        return attune.merge(*attune.attention_with_lse(q, k[:, :20], v[:, :20]), *last)

    def exact(q, k, v):
        keep = (torch.arange(30) < 20) | (torch.arange(30) >= 24)
        return attend_dense(q, k, v, keep.expand(2, -1), causal=True)

    assert_right(*in_halves(*inputs), exact(*inputs))
    assert_right_gradients(in_halves, exact, inputs, randn(2, 10, 4, 64), torch.randn(2, 4, 10))


@pytest.mark.parametrize("empty", [-torch.inf, torch.inf])
def test_an_empty_result_may_hold_anything(empty):
    out, d_out, lse, d_lse = *randn(2, 5, 2, 64), *torch.randn(2, 2, 5)
    nothing = torch.full_like(out, torch.nan), torch.full_like(lse, empty)
    assert_right(*attune.merge(out, lse, *nothing), (out.double(), lse.double()))
    found = gradients(attune.merge, (out, lse, *nothing), d_out, d_lse)
    assert all(map(torch.equal, found, (d_out, d_lse, d_out * 0, d_lse * 0)))
    assert all((x == 0).all() for x in gradients(attune.merge, nothing * 2, d_out, d_lse))


def test_merge_names_a_result_of_another_shape():
    out, lse = randn(5, 2, 64), torch.randn(2, 5)
    with pytest.raises(ValueError, match="lse_b must have the shape"):
        attune.merge(out, lse, out, lse.T)


def test_a_tree_mask_in_both_passes():
    lengths = [21, 13]
    masks = [torch.rand(5, keys) < 0.6 for keys in lengths]
    bits, starts = attune.pack_tree_mask(masks)
    tree = {"tree_mask": bits, "tree_mask_offsets": starts, "seqlens_k": torch.tensor(lengths).int()}
    inputs = randn(2, 5, 4, 64), *randn(2, 2, 21, 2, 64)

    def exact(q, k, v):
        outs = [attend(q[b], k[b, :n], v[b, :n], keep=masks[b])[0] for b, n in enumerate(lengths)]
        return (torch.stack(outs),)

    assert_right(attune.attention(*inputs, **tree), None, exact(*inputs))
    assert_right_gradients(lambda *qkv: attune.attention(*qkv, **tree), exact, inputs, randn(2, 5, 4, 64))
    with attune.configure(check_indices=True), pytest.raises(RuntimeError, match=r"tree_mask_offsets\[1\]"):
        attune.attention(*inputs, **tree | {"tree_mask": bits[:-1]})
    with pytest.raises(ValueError, match="go together"):
        attune.attention(*inputs, tree_mask=bits)
