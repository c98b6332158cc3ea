"""With Q = 0, and V and dO the identity, the output shows the forward pass's mask, and dV the backward's."""

import pytest
import torch
from reference import (
    BACKEND,
    HAS_GPU,
    assert_all_same_bits,
    assert_right,
    assert_right_gradients,
    assert_same_bits,
    attend,
    ints,
    offsets,
    on_both_chips,
    randn,
    require_gpu,
)
from torch.utils.checkpoint import checkpoint

import attune


def identity(batch=1, heads=1):
    return torch.eye(64, dtype=torch.bfloat16)[None, :, None].repeat(batch, 1, heads, 1)


def reveal(v, **options):
    return attune.attention(v * 0, v * 0, v, dropout=0.5, **options)


def both_masks(function=reveal, between=lambda: None):
    v = identity().requires_grad_()
    out = function(v)
    between()
    return out.detach(), torch.autograd.grad(out, v, v.detach())[0]


def assert_one_mask(out, d_v):
    assert out.unique().tolist() == [0, 1 / 32]
    assert abs(out.float().mean() * 32 - 0.5) < 0.04
    assert torch.equal(d_v, out.transpose(1, 3))


@on_both_chips
def test_both_passes_have_one_mask_whatever_is_drawn_between(device):
    if HAS_GPU:
        both_masks()
        torch.cuda._sleep(100_000_000)
    assert_one_mask(*both_masks(between=lambda: reveal(identity())))


def test_calls_differ_until_the_generator_is_restored():
    first, second = both_masks(), both_masks()
    assert not torch.equal(first[0], second[0])
    torch.manual_seed(0)
    assert_all_same_bits(both_masks(), first)


def test_only_a_forward_pass_with_dropout_draws():
    v = identity().requires_grad_()
    out = reveal(v)
    expected = torch.rand(4)
    torch.manual_seed(0)
    reveal(v)
    out.sum().backward()
    attune.flash_attn_func(v, v, v, 0.0)
    assert torch.equal(torch.rand(4), expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_the_mask(reentrant):
    plain = both_masks()
    torch.manual_seed(0)
    v = identity().requires_grad_()
    out = checkpoint(reveal, v, use_reentrant=reentrant)
    out.backward(identity())
    assert_all_same_bits((out.detach(), v.grad), plain)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("function", [reveal, lambda v: checkpoint(reveal, v, use_reentrant=False)])
def test_compiled_calls_differ_and_each_has_one_mask(function):
    compiled = torch.compile(function, backend=BACKEND, fullgraph=True)
    first, second = both_masks(compiled), both_masks(compiled)
    assert_one_mask(*first)
    assert_one_mask(*second)
    assert not torch.equal(first[0], second[0])


def test_replays_differ_and_each_has_one_mask():
    require_gpu()
    both_masks()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, d_v = both_masks()
    graph.replay()
    first = out.clone()
    assert_one_mask(out, d_v)
    graph.replay()
    assert_one_mask(out, d_v)
    assert not torch.equal(out, first)


def test_ids_and_the_first_head_keep_a_shards_mask():
    seed = torch.tensor([-3, 2**40])
    whole = reveal(identity(3, 4), dropout_seed=seed)
    shard = reveal(identity(2, 2), dropout_seed=seed, dropout_sequence_ids=ints([2, 0]), dropout_first_head=2)
    assert_same_bits(shard, whole[[2, 0], :, 2:])
    assert len(whole.transpose(1, 2).flatten(0, 1).float().unique(dim=0)) == 3 * 4


def test_the_returned_weights_show_the_kernels_mask():
    v = identity(3, 2)
    out, _, weights = attune.flash_attn_func(v * 0, v * 0, v, 0.3, return_attn_probs=True)
    assert torch.equal(weights, torch.where(out.transpose(1, 2) > 0, 1, -1).bfloat16())


def test_packed_sequences_follow_the_returned_weights():
    lengths_q, lengths_k, slopes = [20, 3, 9], [12, 30, 9], torch.rand(4) / 8
    inputs, d_out = (randn(32, 4, 64), *randn(2, 51, 2, 64)), randn(32, 4, 64)

    def ours(*qkv):
        torch.manual_seed(1)
        lengths = offsets(lengths_q), offsets(lengths_k), 20, 30
        return attune.flash_attn_varlen_func(
            *qkv, *lengths, 0.25, 0.2, False, (9, 3), 2.5, slopes, False, True
        )

    out, lse, weights = ours(*inputs)
    weights = [signed[:, :m, :n] for signed, m, n in zip(weights, lengths_q, lengths_k, strict=True)]

    def exact(q, k, v):
        results = [
            attend(*qkv, scale=0.2, window=(9, 3), softcap=2.5, slopes=slopes, factors=(signed > 0) / 0.75)
            for *qkv, signed in zip(
                q.split(lengths_q), k.split(lengths_k), v.split(lengths_k), weights, strict=True
            )
        ]
        return torch.cat([out for out, _ in results]), torch.cat([lse for _, lse in results], 1)

    assert_right(out, lse, exact(*inputs))
    assert_right_gradients(ours, exact, inputs, d_out)
    # Their sizes are the softmax's, up to a factor for each row.
    last = weights[2].double()
    shares = last.clamp(min=0) / last.abs().sum(-1, keepdim=True) / 0.75
    rebuilt = torch.einsum("hij,jhd->ihd", shares, inputs[2][42:].double().repeat_interleave(2, 1))
    assert_right(out[23:], None, (rebuilt,), (8e-3, 2e-2))


def test_a_bad_seed_is_named():
    with pytest.raises(ValueError, match="dropout_seed must have the shape"):
        reveal(identity(), dropout_seed=torch.tensor([1]))
