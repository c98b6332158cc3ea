"""Gradients against float64, and what has none."""

import functools
import os
import subprocess
import sys

import pytest
import torch
from reference import (
    HAS_GPU,
    assert_all_same_bits,
    assert_right,
    assert_right_gradients,
    assert_same_bits,
    attend,
    attend_dense,
    attend_packed,
    copies_made,
    gradients,
    ints,
    offsets,
    on_both_chips,
    randn,
)

import attune
from attune import _native

pytestmark = pytest.mark.usefixtures("poisoned")
causal = functools.partial(attune.attention_with_lse, causal=True)
exact_causal = functools.partial(attend_dense, causal=True)


def dense(batch=2, queries=37, keys=50, dim=64, dim_v=None):
    """q, k and v, and then gradients of the output and the LSE."""
    dim_v = dim_v or dim
    inputs = randn(batch, queries, 4, dim), randn(batch, keys, 2, dim), randn(batch, keys, 2, dim_v)
    return inputs, (randn(batch, queries, 4, dim_v), torch.randn(batch, 4, queries))


@pytest.fixture
def backward_calls(monkeypatch):
    """The plan and the workspace's size of each call of attune_backward."""
    calls, backward = [], _native.backward
    monkeypatch.setattr(_native, "backward", lambda *call: calls.append(backward(*call)))
    return calls


@on_both_chips
@pytest.mark.parametrize(("queries", "keys"), [(37, 50), (1, 140), (20, 7), (3, 0), (0, 5)])
def test_through_the_output_and_the_lse(device, queries, keys):
    inputs, upstream = dense(2, queries, keys)
    assert_right_gradients(causal, exact_causal, inputs, *upstream)


@pytest.mark.parametrize(("dim", "dim_v"), [(59, 59), (3, 20)])
def test_head_sizes_that_no_kernel_has(dim, dim_v):
    inputs, upstream = dense(dim=dim, dim_v=dim_v)
    assert_right(*causal(*inputs), exact_causal(*inputs))
    assert_right_gradients(causal, exact_causal, inputs, *upstream)


def test_a_window_softcap_and_alibi_in_fp16():
    (*inputs, d_out), slopes = randn(4, 2, 40, 4, 64, dtype=torch.float16), torch.rand(4) / 8
    assert_right_gradients(
        lambda *qkv: attune.flash_attn_func(*qkv, 0.0, 0.2, False, torch.tensor([9, 3]), 2.5, slopes),
        lambda *qkv: attend_dense(*qkv, scale=0.2, window=(9, 3), softcap=2.5, slopes=slopes),
        inputs,
        d_out,
    )


def test_spare_packed_rows_get_zeros():
    lengths_q, lengths_k = [5, 0, 40, 2], [30, 7, 40, 0]
    q, k, v = randn(52, 4, 64), *randn(2, 80, 2, 64)
    lengths = {"cu_seqlens_q": offsets(lengths_q), "cu_seqlens_k": offsets(lengths_k), "max_seqlen_q": 40}

    def exact(q, k, v):
        out, _ = attend_packed(
            q[:47], lengths_q, k[:77].split(lengths_k), v[:77].split(lengths_k), causal=True
        )
        return torch.cat([out, out.new_zeros(5, 4, 64)])

    packed = functools.partial(causal, **lengths)
    d_q, d_k, d_v = assert_right_gradients(packed, exact, (q, k, v), randn(52, 4, 64))
    for spare in (d_q[45:], d_k[30:37], d_k[77:], d_v[77:], packed(q.requires_grad_(), k, v)[0][47:]):
        assert (spare == 0).all()


def test_a_dense_cache_with_lengths_and_left_padding():
    inputs, (d_out, _) = dense(queries=4)
    assert_right_gradients(
        lambda *qkv: attune.flash_attn_with_kvcache(
            *qkv, cache_seqlens=ints([50, 30]), cache_leftpad=ints([0, 11]), causal=True, num_splits=3
        ),
        lambda q, k, v: exact_causal(q, [k[0], k[1, 11:30]], [v[0], v[1, 11:30]]),
        inputs,
        d_out,
    )


def test_values_that_are_a_view_of_the_keys():
    (q, k, _), upstream = dense(dim=64, dim_v=32)
    assert_right_gradients(
        lambda q, k: causal(q, k, k[..., :32]),
        lambda q, k: exact_causal(q, k, k[..., :32]),
        (q, k),
        *upstream,
    )


def test_no_sequences_and_no_keys_with_a_bias_and_sinks():
    for batch, keys in ((0, 20), (2, 0)):
        inputs, (d_out, d_lse) = dense(batch, 9, keys)
        *others, d_sinks = gradients(
            lambda q, k, v, bias, sinks: attune.attention_with_lse(q, k, v, bias=bias, sinks=sinks),
            (*inputs, torch.randn(9, keys), torch.randn(4)),
            d_out,
            d_lse,
        )
        assert all((gradient == 0).all() for gradient in others)
        torch.testing.assert_close(d_sinks, d_lse.sum((0, 2)))


def test_a_given_output_passes_gradients_on():
    inputs, upstream = dense()

    def into_a_buffer(q, k, v):
        buffer = torch.zeros_like(q)
        attune.attention(q, k, v, out=buffer, causal=True)
        return buffer

    assert_all_same_bits(
        gradients(into_a_buffer, inputs, upstream[0]), gradients(causal, inputs, upstream[0])
    )


@pytest.mark.parametrize("packed", [False, True])
def test_stacked_inputs_get_the_same_gradients_in_one_tensor(packed):
    qkv = randn(30, 3, 2, 64) if packed else randn(2, 15, 3, 2, 64)
    q, d_out = qkv.select(-3, 0), torch.randn_like(qkv.select(-3, 0))
    bounds, longest = ([offsets([9, 21])], [21]) if packed else ([], [])

    def find(kind, inputs, sides):
        function = getattr(attune, f"flash_attn{'_varlen' * packed}{kind}_func")
        return gradients(
            lambda *x: function(*x, *bounds * sides, *longest * sides, causal=True), inputs, d_out
        )

    expected = find("", qkv.unbind(-3), 2)
    assert_all_same_bits(find("_qkvpacked", [qkv], 1)[0].unbind(-3), expected)
    d_q, d_kv = find("_kvpacked", [q, qkv[..., 1:, :, :]], 2)
    assert_all_same_bits([d_q, *d_kv.unbind(-3)], expected)


@pytest.mark.parametrize("room", [2**30, 0], ids=["whole", "in parts"])
@pytest.mark.parametrize("shape", [(3, 4, 9, 20), (4, 9, 20), (3, 1, 1, 20), (20,)], ids=str)
def test_a_bias_and_sinks_with_all_that_is_by_sequence_or_head(shape, room, backward_calls):
    inputs, upstream = dense(3, 9, 20)
    keep, slopes, lengths = torch.rand(3, 20) < 0.8, torch.rand(3, 4) / 8, [20, 13, 17]
    keep[:, 0] = True  # Dropout counts the keys from the first that is kept.
    seed = torch.tensor([5, 6])
    factors = ~attune._dropout.dropped(0.25, seed, 3, 6, 9, 20)[:, 2:] / 0.75

    def ours(q, k, v, bias, sinks):
        by_sequence = {"key_mask": keep, "alibi_slopes": slopes, "seqlens_k": ints(lengths)}
        dropout = {"dropout": 0.25, "dropout_seed": seed, "dropout_first_head": 2}
        return attune.attention_with_lse(q, k, v, bias=bias, sinks=sinks, **by_sequence, **dropout)

    def exact(q, k, v, bias, sinks):
        bias = bias.expand(3, 4, 9, 20)
        results = [
            attend(
                q[b],
                k[b, :n],
                v[b, :n],
                keep=keep[b, :n],
                slopes=slopes[b],
                bias=bias[b, ..., :n],
                sinks=sinks,
                factors=factors[b, ..., :n],
            )
            for b, n in enumerate(lengths)
        ]
        return tuple(map(torch.stack, zip(*results, strict=True)))

    with attune.configure(backward_workspace_bytes=room):
        assert_right_gradients(ours, exact, (*inputs, randn(*shape), torch.randn(4) + 2), *upstream)
    assert len(backward_calls) == (1 if room else 3 * 2)


@pytest.mark.parametrize("room", [2**30, 0], ids=["whole", "in parts"])
def test_a_packed_bias_that_is_wider_than_the_keys(room):
    q, k, v, bias = randn(12, 4, 64), *randn(2, 25, 2, 64), torch.randn(12, 19)
    lengths = {"cu_seqlens_q": offsets([5, 7]), "cu_seqlens_k": offsets([15, 10])}

    def exact(q, k, v, bias):
        first = attend(q[:5], k[:15], v[:15], bias=bias[:5, :15])
        return torch.cat([first[0], attend(q[5:], k[15:], v[15:], bias=bias[5:, :10])[0]])

    def ours(q, k, v, bias):
        return attune.attention(q, k, v, bias=bias, max_seqlen_q=7, max_seqlen_k=15, **lengths)

    with attune.configure(backward_workspace_bytes=room):
        d_bias = assert_right_gradients(ours, exact, (q, k, v, bias), randn(12, 4, 64))[3]
    assert (d_bias[:, 15:] == 0).all()


def test_an_expanded_gradient_is_not_copied_whole():
    inputs, (d_out, _) = dense()
    expected = gradients(causal, inputs, torch.ones_like(d_out))
    with copies_made() as sizes:
        summed = gradients(lambda *qkv: causal(*qkv)[0].sum(), inputs, torch.ones(()))
    assert_all_same_bits(summed, expected)
    assert sizes == [64]


def test_the_setting_limits_the_workspace(backward_calls):
    inputs, upstream = dense()
    for room in (0, 4096, 2**40):
        with attune.configure(backward_workspace_bytes=room):
            assert_right_gradients(causal, exact_causal, inputs, *upstream)
    plan = backward_calls[0][0]
    least = plan.least_workspace_bytes
    assert [workspace_bytes for _, workspace_bytes in backward_calls] == [
        least,
        least + 4096,
        plan.workspace_bytes,
    ]
    with pytest.raises(ValueError, match="backward_workspace_bytes"):
        attune.configure(backward_workspace_bytes=-1)


def test_invariant_gradients_ignore_the_batch_its_form_and_sharding(backward_calls):
    (q, k, v), (d_out, _) = dense(3, 40, 40)
    with attune.configure(invariant=True):
        whole = gradients(causal, (q, k, v), d_out)
        shard = [x[1:2, :, x.shape[2] // 2 :] for x in (q, k, v, d_out, *whole)]
        assert_all_same_bits(gradients(causal, shard[:3], shard[3]), shard[4:])
        flat = [x.flatten(0, 1) for x in (q, k, v, d_out, *whole)]
        bounds = offsets([40] * 3)
        packed = functools.partial(causal, cu_seqlens_q=bounds, cu_seqlens_k=bounds, max_seqlen_q=40)
        assert_all_same_bits(gradients(packed, flat[:3], flat[3]), flat[4:])
    # A packed call has no use for room to spill.
    plan, workspace_bytes = backward_calls[-1]
    assert workspace_bytes == plan.least_workspace_bytes


def test_the_backward_pass_keeps_the_forward_passes_numerics(backward_calls):
    (q, k, v), _ = dense()
    with attune.configure(invariant=True):
        out = causal(q.requires_grad_(), k, v)[0]
    out.sum().backward()
    assert backward_calls[0][0].contract != ""


def test_recording_sees_the_backward_pass(tmp_path):
    program = (
        "import torch, attune;"
        f"q = torch.randn(1, 8, 2, 64, device='{'cuda' if HAS_GPU else 'cpu'}').bfloat16();"
        "attune.flash_attn_func(q.requires_grad_(), q, q, causal=True).sum().backward()"
    )
    settings = {"ATTUNE_RECORD": str(tmp_path / "shapes.csv"), "ATTUNE_SIMULATOR": "mi355x"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)
    assert (tmp_path / "shapes.csv").read_text().count("backward") == 1


WITHOUT_BACKWARD = {
    "paged KV": lambda q, k: causal(q, k, k, block_table=ints([[0]]), seqlens_k=ints([16])),
    "appends": lambda q, k: causal(q, k.clone(), k.clone(), k_new=k[:, :4], v_new=k[:, :4]),
    "fp8": lambda q, k: causal(q, *[k.to(torch.float8_e4m3fn)] * 2),
    "up to 256": lambda q, k: causal(*(x.repeat(1, 1, 1, 5) for x in (q, k, k))),
}


@pytest.mark.parametrize("reason", WITHOUT_BACKWARD)
def test_a_call_without_a_backward_pass_runs_until_one_is_asked_for(reason):
    call, q, k = WITHOUT_BACKWARD[reason], randn(1, 4, 2, 64), randn(1, 16, 2, 64)
    expected = call(q, k)
    for result, plain in zip(call(q.requires_grad_(), k), expected, strict=True):
        assert_same_bits(result.detach(), plain)
        with pytest.raises(NotImplementedError, match=reason):
            result.sum().backward()


def test_a_second_derivative_is_refused():
    (q, k, v), _ = dense()
    (d_q,) = torch.autograd.grad(causal(q.requires_grad_(), k, v)[0].sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (d_q.sum() + q.sum()).backward()
