"""Small inputs of kinds that have broken other libraries, with gradients worked out by hand.

In the base case q = e0, K = (0, e1) and V = (0, 4 e0), at scale 1. The weights are (1/2, 1/2), so with
dO = e0, dQ = e1, dK = (-e0, e0) and dV = (e0, e0) / 2.
"""

import functools
import math

import pytest
import torch
from reference import BACKEND, assert_all_same_bits, gradients, offsets

import attune

attend = functools.partial(attune.attention_with_lse, scale=1.0)


def along(channel, values):
    """Multiples of a unit vector, with an axis more than `values`."""
    values = torch.as_tensor(values, dtype=torch.bfloat16)
    return values[..., None] * (torch.arange(64) == channel)


def base(queries=1, heads=1):
    q, k, v = along(0, [1] * queries), along(1, [0, 1]), along(0, [0, 4])
    return [x[None, :, None].repeat(1, 1, heads, 1) for x in (q, k, v)]


def assert_equal(gradient, channel, values):
    assert torch.equal(gradient.flatten(0, -2), along(channel, values).flatten(0, -2))


def test_the_gradient_of_the_output_has_strides_of_its_own():
    d_out = along(0, [[[1, 2], [3, 4]]]).transpose(1, 2)
    d_q, d_k, _ = gradients(attend, base(2, 2), d_out)
    assert_equal(d_q, 1, [[1, 3], [2, 4]])
    assert_equal(d_k, 0, [[-3, -7], [3, 7]])
    d_q, d_k, _ = gradients(attend, base(2, 2), along(0, 1).expand(1, 2, 2, 64))
    assert_equal(d_q, 1, [1] * 4)
    assert_equal(d_k, 0, [[-2, -2], [2, 2]])


def test_the_gradient_of_the_output_spans_over_2_to_the_31_elements():
    d_out = torch.empty(2**31 + 64, dtype=torch.bfloat16).as_strided((3, 1, 64), (2**30, 64, 1))
    d_out.copy_(along(0, [[1], [2], [3]]))
    packed = functools.partial(
        attend, cu_seqlens_q=offsets([1] * 3), cu_seqlens_k=offsets([2] * 3), max_seqlen_q=1
    )
    assert_equal(gradients(packed, [x[0].repeat(3, 1, 1) for x in base()], d_out)[0], 1, [1, 2, 3])


@pytest.mark.parametrize("d_out", [None, 0, 1])
def test_a_loss_on_the_lse(d_out):
    upstream = None if d_out is None else along(0, [[[d_out]]])
    d_q, d_k, d_v = gradients(attend, base(), upstream, torch.ones(1, 1, 1))
    assert_equal(d_q, 1, [1.5 if d_out else 0.5])
    assert_equal(d_k, 0, [-0.5, 1.5] if d_out else [0.5, 0.5])
    assert_equal(d_v, 0, [0.5 if d_out else 0] * 2)


@pytest.mark.parametrize(("d_lse", "d_sink", "d_k"), [(0, -0.5, [-0.25, 0.75]), (1, 0, [0, 1])])
def test_the_sinks_gradient(d_lse, d_sink, d_k):
    found = gradients(
        lambda q, k, v, sinks: attend(q, k, v, sinks=sinks),
        [*base(), torch.tensor([math.log(2)])],
        along(0, [[[1]]]),
        torch.full((1, 1, 1), d_lse),
    )
    assert_equal(found[0], 1, d_k[1:])
    assert_equal(found[1], 0, d_k)
    assert_equal(found[2], 0, [0.25, 0.25])
    assert float(found[3]) == pytest.approx(d_sink, abs=1e-6)


@pytest.mark.parametrize(("heads", "scale"), [(1, 1.0), (2, 0.3)])
def test_only_the_bias_needs_a_gradient(heads, scale):
    (d_bias,) = gradients(
        lambda bias: attune.attention(*base(1, heads), bias=bias, scale=scale),
        [torch.zeros(2)],
        along(0, [[[1] * heads]]),
    )
    assert d_bias.tolist() == pytest.approx([-heads, heads], abs=1e-5)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("stacked", [False, True])
def test_compiled_training_has_the_eager_bits(stacked):
    q, k, v = base()
    inputs = (q, torch.stack([k, v], 2)) if stacked else (q, k, v)

    def layer(*inputs):
        function = attune.flash_attn_kvpacked_func if stacked else attune.flash_attn_func
        return function(*inputs, softmax_scale=1.0)

    found = gradients(torch.compile(layer, backend=BACKEND, fullgraph=True), inputs, along(0, [[[1]]]))
    assert_equal(found[0], 1, [1])
    assert_all_same_bits(found, gradients(layer, inputs, along(0, [[[1]]])))
