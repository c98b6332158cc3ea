"""The backward pass under torch.compile, and in a captured graph."""

import pytest
import torch
from reference import (
    BACKEND,
    assert_all_same_bits,
    gradients,
    ints,
    offsets,
    randn,
    require_gpu,
)

import attune
from attune.flash_attn_interface import _flash_attn_backward, _flash_attn_forward

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def layer(qkv):
    return attune.flash_attn_qkvpacked_func(qkv * 2, causal=True) * 2


def test_inductor_trains_at_every_length_with_one_graph():
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, tokens in ((5, 20), (4, 47)):
            qkv, d_out = randn(batch, tokens, 3, 2, 64), randn(batch, tokens, 2, 64)
            assert_all_same_bits(gradients(compiled, [qkv], d_out), gradients(layer, [qkv], d_out))


def test_packed_sequences_with_a_bias_through_a_merge():
    bounds = offsets([3, 7])

    def halves(q, k, bias):
        lengths = {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds, "max_seqlen_q": 7, "max_seqlen_k": 7}
        first, second = (attune.attention_with_lse(q, x, x, bias=bias, **lengths) for x in (k, -k))
        return attune.merge(*first, *second)

    inputs, upstream = (*randn(2, 10, 2, 64), torch.randn(10, 7)), (randn(10, 2, 64), torch.randn(2, 10))
    compiled = torch.compile(halves, backend="aot_eager", fullgraph=True)
    assert_all_same_bits(gradients(compiled, inputs, *upstream), gradients(halves, inputs, *upstream))


def test_a_compiled_call_without_a_backward_pass_fails_only_in_one():
    pool, table = randn(1, 16, 2, 64), ints([[0]])
    decode = torch.compile(
        lambda q: attune.flash_attn_with_kvcache(q, pool, pool, block_table=table, causal=True),
        backend=BACKEND,
        fullgraph=True,
    )
    out = decode(randn(1, 1, 2, 64).requires_grad_())
    with pytest.raises(NotImplementedError, match="paged KV"):
        out.sum().backward()


def test_the_private_functions_compile_and_write_to_views():
    def step(d_out, qkv, d_qkv):
        options = 0.0, 0.125, True, -1, -1, 0.0, None
        out, lse, _, _ = _flash_attn_forward(*qkv.unbind(2), *options, False)
        return _flash_attn_backward(d_out, *qkv.unbind(2), out, lse, *d_qkv.unbind(2), *options, False)

    d_out, (qkv, ours, eager) = randn(2, 9, 2, 64), (randn(2, 9, 3, 2, 64) for _ in range(3))
    delta = torch.compile(step, backend=BACKEND, fullgraph=True)(d_out, qkv, ours)
    assert_all_same_bits((delta, ours), (step(d_out, qkv, eager), eager))


@pytest.mark.parametrize("stacked", [False, True])
def test_opcheck(stacked):
    q, k, v = (randn(2, 8, 2, 64) for _ in "qkv")
    inputs = [q, torch.stack([k, v], 2), None] if stacked else [q, k, v]
    out, lse = torch.ops.attune.forward(*inputs, False, causal=True)
    written = [None if x is None else torch.zeros_like(x) for x in inputs]
    arguments = (*written, None, None, torch.zeros_like(lse), out.clone(), None, out, lse, *inputs, False)
    torch.library.opcheck(torch.ops.attune.backward.default, arguments, {"causal": True})
    learned = [None if x is None else x.requires_grad_() for x in inputs]
    torch.library.opcheck(torch.ops.attune.forward.default, (*learned, False), {"causal": True})
    halves = [x.clone().requires_grad_() for x in (out, lse, -out, -lse)]
    torch.library.opcheck(torch.ops.attune.merge.default, halves)


def test_a_captured_step_is_right_for_other_inputs():
    qkv, d_out = randn(2, 300, 3, 2, 64), randn(2, 300, 2, 64)
    require_gpu()
    gradients(layer, [qkv], d_out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = gradients(layer, [qkv], d_out)
    qkv.normal_()
    graph.replay()
    assert_all_same_bits(captured, gradients(layer, [qkv], d_out))
