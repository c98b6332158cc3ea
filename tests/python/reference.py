"""Attention in float64, and the inputs that the tests share."""

import contextlib
import itertools
from unittest import mock

import pytest
import torch

from attune import _plans

HAS_GPU = torch.cuda.is_available()
# On the whole output and on each row, as docs/numerics.md has them.
BOUNDS = {torch.bfloat16: (4e-3, 1e-2), torch.float16: (6e-4, 1.5e-3)}
LSE_BOUND = 3e-3
GRADIENT_BOUNDS = {torch.bfloat16: 6e-3, torch.float16: 9e-4}
# Inductor is slow on a CPU. The other backend also functionalizes the operators.
BACKEND = "inductor" if HAS_GPU else "aot_eager"

on_both_chips = pytest.mark.parametrize(
    "device", ["mi300x"] if HAS_GPU else ["mi300x", "mi355x"], indirect=True
)


def require_gpu():
    if not HAS_GPU:
        pytest.skip("PyTorch has streams and graphs only on a GPU")


@contextlib.contextmanager
def copies_made():
    """The number of elements in each copy of an input that the binding makes."""
    sizes, copy = [], torch.Tensor.copy_
    with mock.patch.object(
        torch.Tensor, "copy_", lambda to, source: sizes.append(to.numel()) or copy(to, source)
    ):
        yield sizes


def forget_packs(monkeypatch):
    monkeypatch.setattr(_plans, "_packs", {})
    monkeypatch.setattr(_plans, "_lenders", {})
    for name in ("_plan", "_borrowed_plan"):
        getattr(_plans, name).cache_clear()


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def offsets(lengths):
    return ints([0, *itertools.accumulate(lengths)])


def attend(q, k, v, scale=None, causal=False, window=(-1, -1), sink_tokens=0, keep=None, **scores):
    """One sequence, [tokens, heads, dim]. Returns the output and the LSE, [heads, tokens]."""
    q = q.double()
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    score = torch.einsum("ihd,jhd->hij", q, k) * (q.shape[2] ** -0.5 if scale is None else scale)
    key = torch.arange(len(k))
    behind = torch.arange(len(q))[:, None] + len(k) - len(q) - key
    if cap := scores.pop("softcap", 0):
        score = cap * torch.tanh(score / cap)
    if "slopes" in scores:
        score -= scores.pop("slopes")[:, None, None] * behind.abs()
    score += scores.pop("bias", 0)
    sinks = scores.pop("sinks", torch.full(q.shape[1:2], -torch.inf)).double()
    factors = scores.pop("factors", 1)
    assert not scores

    seen = torch.ones_like(behind, dtype=torch.bool) if keep is None else keep.expand_as(behind).clone()
    if window[0] >= 0:
        seen &= (behind <= window[0]) | (key < sink_tokens)
    if causal or window[1] >= 0:
        seen &= -behind <= (0 if causal else window[1])
    score = score.masked_fill(~seen, -torch.inf)
    lse = torch.logaddexp(score.logsumexp(2), sinks[:, None])
    return torch.einsum("hij,jhd->ihd", (score - lse[..., None]).exp().nan_to_num(0) * factors, v), lse


def attend_packed(q, lengths_q, keys, values, **options):
    """`keys` and `values` hold a tensor for each sequence."""
    results = [
        attend(*sequence, **options) for sequence in zip(q.split(lengths_q), keys, values, strict=True)
    ]
    return torch.cat([out for out, _ in results]), torch.cat([lse for _, lse in results], 1)


def attend_dense(q, keys, values, keep=None, **options):
    keep = [None] * len(q) if keep is None else keep
    results = [attend(*qkv, keep=mask, **options) for *qkv, mask in zip(q, keys, values, keep, strict=True)]
    return torch.stack([out for out, _ in results]), torch.stack([lse for _, lse in results])


def assert_right(out, lse, expected, bounds=None):
    whole, row = bounds or BOUNDS[out.dtype]
    assert out.shape == expected[0].shape
    error = out.double() - expected[0]
    assert error.norm() <= whole * expected[0].norm()
    assert (error.norm(dim=-1) <= row * expected[0].norm(dim=-1)).all()
    if lse is not None:
        assert lse.dtype == torch.float32
        torch.testing.assert_close(lse.double(), expected[1], atol=LSE_BOUND, rtol=0)


def gradients(function, inputs, *upstream):
    """Of the results of `function` for which `upstream` has an entry that is not None."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    used = [(result, given) for result, given in zip(results, upstream, strict=False) if given is not None]
    return torch.autograd.grad(
        [result for result, _ in used],
        leaves,
        [given.to(result.dtype) for result, given in used],
        materialize_grads=True,
    )


def assert_right_gradients(function, exact, inputs, *upstream):
    """`exact` takes the inputs in float64. Returns the gradients of `function`."""
    found = gradients(function, inputs, *upstream)
    expected = gradients(exact, [tensor.double() for tensor in inputs], *upstream)
    for index, (ours, right) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (inputs[index].shape, inputs[index].dtype)
        assert (ours - right).norm() <= GRADIENT_BOUNDS[inputs[0].dtype] * right.norm(), f"input {index}"
    return found


def assert_all_same_bits(firsts, seconds):
    for first, second in zip(firsts, seconds, strict=True):
        assert_same_bits(first, second)


def assert_same_bits(first, second):
    assert first.shape == second.shape
    assert torch.equal(first.contiguous().view(torch.uint8), second.contiguous().view(torch.uint8))


def paginate(keys, values, page_size, columns):
    """Scatters sequences over pools whose other slots are NaN. Unused table entries are far out of range."""
    table = torch.randperm(len(keys) * columns).int().view(len(keys), columns)
    pools = []
    for sequences in (keys, values):
        pool = torch.full((table.numel(), page_size, *sequences[0].shape[1:]), torch.nan, dtype=torch.float32)
        for row, sequence in zip(table, sequences, strict=True):
            token = torch.arange(len(sequence))
            pool[row[token // page_size].long(), token % page_size] = sequence.float()
        pools.append(pool.to(sequences[0].dtype))
    for row, sequence in zip(table, keys, strict=True):
        row[-(-len(sequence) // page_size) :] = 2**30
    return *pools, table


def random_sequences(lengths, heads=2, dim=64):
    return [[randn(length, heads, dim) for length in lengths] for _ in "kv"]
