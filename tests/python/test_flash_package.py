"""The rest of FlashAttention: its private functions, rotary embeddings, padding, and the package."""

import inspect
import subprocess
import sys

import pytest
import torch
from reference import (
    assert_all_same_bits,
    assert_right,
    assert_right_gradients,
    attend_dense,
    attend_packed,
    gradients,
    ints,
    offsets,
    randn,
)

import attune
from attune import bert_padding, rotary
from attune import flash_attn_interface as interface

OPTIONS = "dropout_p softmax_scale causal window_size_left window_size_right softcap alibi_slopes"
LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
TENSORS = "dout q k v out softmax_lse dq dk dv"
PARAMETERS = {
    "forward": f"q k v {OPTIONS} return_softmax",
    "backward": f"{TENSORS} {OPTIONS} deterministic rng_state",
    "varlen_forward": f"""
        q k v {LENGTHS} {OPTIONS} return_softmax block_table leftpad_k seqused_k zero_tensors num_splits""",
    "varlen_backward": f"{TENSORS} {LENGTHS} {OPTIONS} deterministic rng_state zero_tensors",
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_private_function_has_the_original_parameters(name):
    assert inspect.getfullargspec(getattr(interface, f"_flash_attn_{name}")).args == PARAMETERS[name].split()


def test_each_block_of_keys_takes_the_output_and_lse_of_them_all():
    inputs, d_out = (randn(2, 10, 4, 64), *randn(2, 2, 40, 2, 64)), randn(2, 10, 4, 64)
    options = 0.0, 0.125, False, -1, -1, 0.0, None

    class Ring(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *qkv):
            out, lse, _, _ = interface._flash_attn_forward(*qkv, *options, False)
            # Ring attention keeps its LSE with the tokens first.
            ctx.save_for_backward(*qkv, out, lse.transpose(1, 2).contiguous().transpose(1, 2))
            return out

        @staticmethod
        def backward(ctx, d_out):
            q, k, v, out, lse = ctx.saved_tensors
            d_q, d_k, d_v = (torch.full_like(x, torch.nan) for x in (torch.stack([q, q]), k, v))
            for index, block in enumerate((slice(25), slice(25, 40))):
                written = d_q[index], d_k[:, block], d_v[:, block]
                delta = interface._flash_attn_backward(
                    d_out, q, k[:, block], v[:, block], out, lse, *written, *options, False
                )
                torch.testing.assert_close(delta, (d_out.float() * out).sum(-1).transpose(1, 2))
            return d_q.sum(0), d_k, d_v

    assert_right_gradients(Ring.apply, attend_dense, inputs, d_out)


def test_the_private_packed_functions_equal_autograd_under_dropout():
    (*inputs, d_out), lengths = randn(4, 30, 2, 64), (offsets([9, 21]), offsets([9, 21]), 21, 21)
    torch.manual_seed(1)
    expected = gradients(lambda *qkv: attune.flash_attn_varlen_func(*qkv, *lengths, 0.5), inputs, d_out)
    torch.manual_seed(1)
    options = *lengths, 0.5, None, False, -1, -1, 0.0, None
    out, lse, _, rng_state = interface._flash_attn_varlen_forward(*inputs, *options)
    found = [torch.full_like(x, torch.nan) for x in inputs]
    interface._flash_attn_varlen_backward(d_out, *inputs, out, lse, *found, *options, False, rng_state)
    assert_all_same_bits(found, expected)
    with pytest.raises(ValueError, match="rng_state"):
        interface._flash_attn_varlen_backward(d_out, *inputs, out, lse, *found, *options, False)
    with pytest.raises(ValueError, match="lse must have the shape"):
        interface._flash_attn_varlen_backward(d_out, *inputs, out, lse.T, *found, *options, False, rng_state)


def test_the_private_packed_forward_takes_used_lengths_and_left_padding():
    q, (k, v) = randn(9, 2, 64), randn(2, 40, 2, 64)
    lengths = offsets([3, 4]), offsets([20, 20]), 4, 20
    used = {"seqused_k": ints([15, 18]), "leftpad_k": ints([0, 5]), "zero_tensors": True}
    out, lse, _, _ = interface._flash_attn_varlen_forward(q, k, v, *lengths, 0.0, None, True, **used)
    expected = attend_packed(q[:7], [3, 4], [k[:15], k[25:38]], [v[:15], v[25:38]], causal=True)
    assert_right(out[:7], lse[:, :7], expected)
    assert (out[7:] == 0).all()


def turned(x, angles, interleaved):
    """By complex numbers. x is [tokens, heads, dim], and `angles` is [tokens, pairs]."""
    pairs, x = angles.shape[1], x.double().clone()
    parts = (x[..., : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]) if interleaved else x.split(pairs, -1)[:2]
    product = torch.complex(*parts) * torch.exp(1j * angles.double())[:, None]
    parts[0][:], parts[1][:] = product.real, product.imag
    return x


@pytest.mark.parametrize(("interleaved", "causal"), [(True, True), (False, False)])
def test_kvcache_rotates_the_queries_and_the_new_keys(interleaved, causal):
    q, (k, v), (k_cache, v_cache) = randn(2, 3, 4, 64), randn(2, 2, 3, 2, 64), randn(2, 2, 20, 2, 64)
    angles, cached = torch.rand(20, 16) * 6, [17, 4]
    tables = angles.cos(), angles.sin()
    out = attune.flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, *tables, ints(cached), causal=causal, rotary_interleaved=interleaved
    )
    for b, n in enumerate(cached):
        assert_right(k_cache[b, n : n + 3], None, (turned(k[b], angles[n : n + 3], interleaved),))
        rotated = turned(q[b], angles[n : n + (3 if causal else 1)], interleaved).bfloat16()
        keys, values = k_cache[b, None, : n + 3], v_cache[b, None, : n + 3]
        assert_right(out[b, None], None, attend_dense(rotated[None], keys, values, causal=causal))
    with pytest.raises(ValueError, match="need new keys"):
        attune.flash_attn_with_kvcache(q, k_cache, v_cache, None, None, *tables, 4)
    with pytest.raises(ValueError, match="a row for each place"):
        attune.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, *(table[:19] for table in tables), 4)


def test_rotating_packed_sequences_and_back():
    x, angles = torch.randn(7, 2, 10), torch.rand(9, 4) * 6
    tables, places = (
        (angles.cos(), angles.sin()),
        {"seqlen_offsets": ints([2, 9, 5]), "cu_seqlens": offsets([3, 0, 4])},
    )
    result = rotary.apply_rotary_emb(x, *tables, **places)
    torch.testing.assert_close(result, turned(x, angles[[2, 3, 4, 5, 6, 7, 8]], False).float())
    rotary.apply_rotary(result, *tables, **places, inplace=True, conjugate=True)
    torch.testing.assert_close(result, x)


def test_unpadding_and_padding():
    x, mask = torch.randn(2, 4, 3), torch.tensor([[0, 1, 1, 0], [1, 1, 1, 0]])
    tokens, indices, bounds, longest, used = bert_padding.unpad_input(x, mask)
    assert torch.equal(tokens, x[mask.bool()])
    assert (bounds.tolist(), bounds.dtype, longest, used.tolist()) == ([0, 2, 5], torch.int32, 3, [2, 3])
    assert torch.equal(bert_padding.pad_input(tokens, indices, 2, 4), x * mask[..., None])
    lengths = torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]])
    _, indices, bounds, longest = bert_padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (indices.tolist(), bounds.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)


INSTALL = """
import importlib.metadata, sys, types, attune, pytest
sys.modules["flash_attn"] = types.ModuleType("flash_attn")
with pytest.raises(RuntimeError, match="imported already"):
    attune.install_as_flash_attn()
del sys.modules["flash_attn"]
attune.install_as_flash_attn()
attune.install_as_flash_attn()

import flash_attn.layers.rotary, flash_attn.ops.triton.rotary
from flash_attn.bert_padding import pad_input
from flash_attn.flash_attn_interface import _flash_attn_backward
from flash_attn_2_cuda import varlen_bwd
assert flash_attn.flash_attn_qkvpacked_func is attune.flash_attn_qkvpacked_func
assert importlib.metadata.version("flash-attn") == flash_attn.__version__
with pytest.raises(ImportError):
    import flash_attn.cute

from transformers.modeling_flash_attention_utils import _lazy_imports
from transformers.utils import import_utils
import_utils.is_torch_cuda_available = lambda: True
assert import_utils.is_flash_attn_2_available() and not import_utils.is_flash_attn_4_available()
assert _lazy_imports("flash_attention_2")[1] is attune.flash_attn_varlen_func
"""


def test_installing_as_flash_attn():
    subprocess.run([sys.executable, "-c", INSTALL], check=True)
