"""An ordinary eager call goes around PyTorch's dispatcher. Whatever wants to see the operator still does."""

import numpy as np
import pytest
import torch
from reference import assert_same_bits, randn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

import attune
from attune import _native, _operators


@pytest.fixture
def qkv():
    tensors = randn(3, 1, 9, 2, 64).unbind()
    # The default device is a mode.
    torch.set_default_device(None)
    return tensors


def causal(q, k, v):
    return attune.flash_attn_func(q, k, v, causal=True)


def test_both_ways_give_the_same_bits(qkv, monkeypatch):
    out = torch.empty_like(qkv[0])
    _operators.attend(out, None, *qkv, False, causal=True)
    monkeypatch.setattr(_operators, "attend", None)
    assert_same_bits(causal(*qkv), out)


def test_the_binding_knows_every_option(qkv):
    assert _native.attend_directly(*qkv, None, False, dict.fromkeys(_operators.OPTIONS)) is not None
    with pytest.raises(TypeError, match="attention has no option 'casual'"):
        attune.attention(*qkv, casual=None)


def test_numbers_of_other_types_are_converted(qkv):
    expected = attune.attention(*qkv, causal=True, window_left=3, scale=0.5)
    assert_same_bits(
        attune.attention(*qkv, causal=1, window_left=np.int64(3), scale=np.float32(0.5)), expected
    )


def test_a_mode_a_subclass_a_tracer_and_the_profiler_see_the_operator(qkv):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *rest, **keywords):
            seen.append(function)
            return super().__torch_function__(function, *rest, **keywords)

    with Mode():
        causal(*qkv)
    causal(qkv[0].as_subclass(Subclass), *qkv[1:])
    assert seen.count(_operators.attend) == 2
    assert "attune.attend" in make_fx(causal)(*qkv).code
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        causal(*qkv)
    assert "attune::attend" in [event.name for event in profile.events()]


def test_meta_tensors_give_a_shape(qkv):
    assert causal(*(tensor.to("meta") for tensor in qkv)).shape == qkv[0].shape
