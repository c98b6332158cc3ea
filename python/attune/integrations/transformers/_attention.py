"""The attention function that attune registers with Transformers."""

import sys
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from attune._attention import attention
from attune._native import NoKernelError
from attune._options import Options
from attune.integrations.transformers._functions import (
    FunctionMask,
    dense_from_now,
    function_options,
    keep_apart,
)
from attune.integrations.transformers._lengths import Sequences, given_sequences, sequence_ids
from attune.integrations.transformers._masks import Pattern, allowed_by
from attune.integrations.transformers._packing import MaskOrigin

# Keywords with which a model asks for something that attune does not compute.
_REFUSED = {
    "output_attentions": "the attention weights",
    "head_mask": "a head mask",
    "indices": "sparse attention",
    "block_indices": "sparse attention",
    "cache": "continuous batching",
}


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _is_only_for_eager(modeling_module: str) -> bool:
    """Eager attention does not read `is_causal`, so in such a model nothing keeps it right."""
    classes = [value for value in vars(sys.modules[modeling_module]).values() if isinstance(value, type)]
    flags = ("_supports_sdpa", "_supports_flash_attn")
    return not any(getattr(value, flag, False) for value in classes for flag in flags)


def _implied_pattern(module: torch.nn.Module, extra: dict[str, Any], keys: int) -> Pattern:
    """For a layer that is given no mask.

    Eager attention then hides nothing, while SDPA and FlashAttention go by the layer's flags. Transformers'
    own models are right with eager attention, so their flags count only where a causal layer is called
    directly, in a model that supports one of the other two.
    """
    source = type(module).__module__
    built_in = source.startswith("transformers.models.")
    causal, size = extra.get("is_causal"), extra.get("sliding_window")
    if causal is None:
        causal = getattr(module, "is_causal", not built_in) and not (built_in and _is_only_for_eager(source))
    window = size - 1 if size is not None and (causal or not built_in) else None
    return Pattern(causal, window, keys, None, MaskOrigin())


def _refuse_added_keys(pattern: Pattern, k: Tensor) -> None:
    """A layer that adds keys may widen its mask only if that is a tensor, and so say nothing of them here."""
    width = pattern.attune_origin.width
    if width is not None and k.shape[1] > width:
        raise NotImplementedError(
            "attune cannot serve a layer with more keys than its mask covers: use another attn_implementation"
        )


def _pattern_options(pattern: Pattern, q: Tensor, k: Tensor) -> Options:
    options: Options = {"causal": pattern.causal, "window_left": pattern.window}
    if not pattern.causal:
        options["window_right"] = pattern.window
    if pattern.key_mask is not None:
        options["key_mask"] = pattern.key_mask.to(q.device)
    if isinstance(pattern.keys, Tensor):
        options["seqlens_k"] = pattern.keys.to(q.device, torch.int32).expand(len(q))
    elif pattern.causal and pattern.keys != k.shape[1]:
        options["seqlens_k"] = q.new_full(q.shape[:1], pattern.keys, dtype=torch.int32)
    if pattern.attune_origin.sequence_ids is not None:
        ids = pattern.attune_origin.sequence_ids.to(q.device, torch.int32)
        keep_apart(options, ids, ids)
    return options


def _tensor_options(mask: Tensor, q: Tensor, k: Tensor) -> Options:
    if isinstance(mask, FunctionMask) and (options := function_options(mask, q, k)):
        return options
    if mask.dim() != 4:
        raise ValueError("attune: a model's own attention mask must be [batch, heads, queries, keys]")
    by_key_alone = mask.shape[1] == mask.shape[2] == 1
    if by_key_alone and hasattr(mask, "attune_origin"):
        mask = allowed_by(mask)
    mask = mask[..., : k.shape[1]]
    if mask.dtype != torch.bool:
        return {"bias": mask if mask.dtype == q.dtype else mask.float()}
    if by_key_alone:
        return {"key_mask": mask[:, 0, 0].expand(len(q), -1)}
    return {"bias": q.new_zeros(mask.shape).masked_fill(~mask, -torch.inf)}


def _sequences(
    mask: Pattern | Tensor, extra: dict[str, Any], q: Tensor, k: Tensor, by_row: bool
) -> Sequences | None:
    """The packed sequences, if any: from the caller's lengths, or else from the mask."""
    # Whoever made a mask without attune has said by it which keys each query sees.
    if extra.get("cu_seq_lens_q") is not None and hasattr(mask, "attune_origin"):
        return given_sequences(extra, mask.attune_origin, q, k, by_row)
    if isinstance(mask, Tensor) or mask.bounds is None or mask.longest is None:
        return None
    bounds = mask.bounds.to(q.device)
    return Sequences(bounds, bounds, mask.longest, mask.longest)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Pattern | Tensor | None,
    dropout: float,
    scaling: float | None,
    extra: dict[str, Any],
) -> tuple[Tensor, None]:
    for name, what in _REFUSED.items():
        if extra.get(name) is not None and extra[name] is not False:
            raise NotImplementedError(f"attune cannot serve {what}: use another attn_implementation")
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = q.to(dtype), k.to(dtype), v.to(dtype)

    if attention_mask is None:
        attention_mask = _implied_pattern(module, extra, k.shape[1])
    position_bias = extra.get("position_bias")
    if isinstance(attention_mask, Tensor):
        options = _tensor_options(attention_mask, q, k)
    else:
        _refuse_added_keys(attention_mask, k)
        if dropped := attention_mask.dropped:
            k, v = (pad(cached, (0, 0, 0, 0, dropped, 0)) for cached in (k, v))
            position_bias = None if position_bias is None else pad(position_bias, (dropped, 0))
        if attention_mask.bounds is not None:
            # A static cache has more keys, which no sequence has filled.
            k, v = k[:, : q.shape[1]], v[:, : q.shape[1]]
            position_bias = None if position_bias is None else position_bias[..., : q.shape[1]]
        options = _pattern_options(attention_mask, q, k)
    options["scale"] = scaling
    options["dropout"] = dropout
    options["softcap"] = extra.get("softcap")
    options["sinks"] = extra.get("s_aux", extra.get("sinks"))
    if position_bias is not None:
        bias = options.get("bias")
        options["bias"] = position_bias.float() if bias is None else position_bias.float() + bias

    # These are indexed by row, so the rows stay, and a mask function keeps their sequences apart.
    by_row = any(name in options for name in ("bias", "block_map", "key_mask", "seqlens_k"))
    sequences = _sequences(attention_mask, extra, q, k, by_row)
    if sequences is None:
        return attention(q, k, v, **options), None
    if by_row:
        keep_apart(options, *sequence_ids(sequences, q, k))
        return attention(q, k, v, **options), None
    options["cu_seqlens_q"], options["max_seqlen_q"] = sequences.bounds_q, sequences.longest_q
    options["cu_seqlens_k"], options["max_seqlen_k"] = sequences.bounds_k, sequences.longest_k
    out = attention(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), **options)
    return out.view(*q.shape[:2], *out.shape[1:]), None


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Pattern | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **extra: Any,
) -> tuple[Tensor, None]:
    arguments = module, query, key, value, attention_mask, dropout, scaling, extra
    try:
        return _attend(*arguments)
    except NoKernelError:
        # Where nothing can be generated, the pack may have the kernel for a dense bias instead.
        if isinstance(attention_mask, FunctionMask):
            dense_from_now(attention_mask)
            with suppress(NoKernelError):
                return _attend(*arguments)
        raise
