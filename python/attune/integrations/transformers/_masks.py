"""The mask function that attune registers with Transformers.

A model may use the result itself, and not only hand it to the attention function. So it is one of two
things: a `Pattern`, which refuses every such use, or the tensor that the model's default attention would get.
That is SDPA's booleans if the model supports SDPA, and otherwise eager attention's addends. Neither is right
for all models: GIT adds its mask to the scores, and Nemotron's speech encoder takes its own for booleans.
Where it can be, the tensor is a `FunctionMask`, which holds no elements until the model reads them.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor
from transformers import PreTrainedModel, masking_utils

from attune._settings import settings
from attune.integrations.transformers._functions import function_mask
from attune.integrations.transformers._packing import MaskOrigin, as_packed, can_read

_MISUSE = "attune cannot serve a model that takes its mask for a tensor: use another attn_implementation"


@dataclass(eq=False)
class Pattern:
    """A mask that the kernels compute, and whose blocks they skip. Models hand it on in place of a tensor."""

    causal: bool
    window: int | None  # The farthest that a query sees.
    keys: int | Tensor  # Those of the cache that are in use.
    key_mask: Tensor | None
    attune_origin: MaskOrigin  # A dense mask has this attribute too.
    # Keys that the cache no longer holds, and that `keys` and `key_mask` count all the same.
    dropped: int = 0
    # For packed sequences: where each starts in the flattened batch, and where the last ends.
    bounds: Tensor | None = None
    longest: int | None = None

    # `generate` may make the mask ahead of the model, and this makes both treat it as finished.
    ndim: ClassVar[int] = 4

    def contiguous(self) -> "Pattern":
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{_MISUSE}. It reads .{name}")

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(_MISUSE)

    def _refuse(self, *_: object) -> NoReturn:
        raise NotImplementedError(_MISUSE)

    def __eq__(self, other: object) -> bool:
        """By default `mask == 0` would just be False."""
        return self._refuse() if isinstance(other, int | float | Tensor) else self is other

    # Python looks these up on the class, without `__getattr__`.
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = __getitem__ = __setitem__ = _refuse
    __hash__ = object.__hash__


def _key_mask(padding: Tensor | None, kv_length: int, kv_offset: int) -> Tensor | None:
    """None if nothing is padded, where that can be read: kernels without a key mask are faster."""
    if padding is None:
        return None
    if can_read(padding) and padding.shape[-1] == kv_offset + kv_length and padding.all():
        return None
    padded: Tensor = masking_utils.prepare_padding_mask(padding, kv_length, kv_offset)
    return padded[:, kv_offset : kv_offset + kv_length]


def _modeling_names(config_module: str) -> dict[str, Any]:
    """The globals of the module that has the models for a module of configs."""
    module = sys.modules.get(config_module.replace(".configuration_", ".modeling_"))
    return vars(module) if module else {}


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _computes_its_own_attention(config_module: str) -> bool:
    """Such a model never calls attune, which whoever asked for attune should be told."""
    names = _modeling_names(config_module) if config_module.startswith("transformers.models.") else {}
    return "ALL_ATTENTION_FUNCTIONS" not in names and any(name.endswith("Attention") for name in names)


@functools.cache
def _models_support_sdpa(config_class: type) -> bool:
    """A config that has no model class of its own, such as a tower's, goes by all those of its module."""
    models: list[Any] = [
        value
        for base in config_class.__mro__
        for value in _modeling_names(base.__module__).values()
        if isinstance(value, type)
        and issubclass(value, PreTrainedModel)
        and getattr(value, "config_class", None)
    ]
    own = [model for model in models if issubclass(config_class, model.config_class)]
    return bool(models) and all(model._supports_sdpa for model in own or models)


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _defaults_to_sdpa(config_class: type) -> bool:
    """The compiler would trace through a bare `functools.cache`."""
    return _models_support_sdpa(config_class)


def _is_chunked(request: dict[str, Any]) -> bool:
    size = request.get("local_size")
    return size is not None and size == getattr(request.get("config"), "attention_chunk_size", None)


def _usual_pattern(request: dict[str, Any]) -> tuple[bool, int | None] | None:
    """`Pattern.causal` and `Pattern.window`, or None if those two cannot describe the mask function."""
    # Transformers allows a skip only where it has laid nothing over the usual mask.
    causal, size = request.get("allow_is_causal_skip", False), request.get("local_size")
    if not causal and not request.get("allow_is_bidirectional_skip", False):
        return None
    plain = masking_utils.causal_mask_function if causal else masking_utils.bidirectional_mask_function
    if request.get("mask_function") is plain:
        return causal, None
    if size is None or size != getattr(request.get("config"), "sliding_window", None) or _is_chunked(request):
        return None
    if causal:
        return True, size - 1
    # The kernels line up the last query with the last key. Cross-attention and a static cache do not.
    queries_end = request.get("q_offset", 0) + request["q_length"]
    aligned = (
        not isinstance(queries_end, Tensor)
        and queries_end == request.get("kv_offset", 0) + request["kv_length"]
    )
    return (False, size) if aligned else None


def _within_sequences(request: dict[str, Any], starts: Tensor) -> Callable[..., Tensor]:
    """The request's mask function, for packed sequences. Chunks count from each sequence's first token."""
    allows, chunked = request["mask_function"], _is_chunked(request)

    def allows_within(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        origin = starts[batch, query] if chunked else 0
        allowed: Tensor = allows(batch, head, query - origin, key - origin)
        return allowed & (starts[batch, query] == starts[batch, key])

    return allows_within


def _packed_mask(request: dict[str, Any], origin: MaskOrigin, starts: Tensor) -> Pattern | Tensor:
    usual, tokens = _usual_pattern(request), request["q_length"]
    if usual is None or request["q_offset"] > 0:
        return _tensor_mask({**request, "mask_function": _within_sequences(request, starts)}, origin)
    is_first = starts[:, :tokens] == torch.arange(tokens, device=starts.device)
    bounds = torch.cat([is_first.flatten(), is_first.new_ones(1)]).nonzero()[:, 0].int()
    return Pattern(*usual, tokens, None, origin, bounds=bounds, longest=int(bounds.diff().max()))


def _tensor_mask(request: dict[str, Any], origin: MaskOrigin) -> Tensor:
    is_boolean = _defaults_to_sdpa(type(request.get("config")))
    make = masking_utils.sdpa_mask if is_boolean else masking_utils.eager_mask
    dtype = torch.bool if is_boolean else request.get("dtype", torch.float32)
    request = {**request, "allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    mask = function_mask(request, dtype, make)
    # A tensor that a model makes from it lacks this attribute.
    mask.attune_origin = origin  # type: ignore[attr-defined]
    return mask


def allowed_by(mask: Tensor) -> Tensor:
    """One of attune's dense masks, as booleans. Eager attention's adds only 0 or the type's minimum."""
    return mask if mask.dtype == torch.bool else mask == 0


def make_mask(**request: Any) -> Pattern | Tensor:
    config, padding = request.get("config"), request.get("attention_mask")
    if config is not None and _computes_its_own_attention(type(config).__module__):
        raise NotImplementedError(
            f"attune cannot serve {config.model_type}, which does not use AttentionInterface: "
            "use another attn_implementation"
        )
    if isinstance(padding, Pattern):
        return padding
    origin: MaskOrigin = getattr(padding, "attune_origin", None) or MaskOrigin(padding)
    padding = request["attention_mask"] = origin.padding
    origin.width = request["kv_length"]
    if origin.starts is not None:
        return _packed_mask(request, origin, origin.starts)
    kv_length, kv_offset = request["kv_length"], request.get("kv_offset", 0)
    # Invariant numerics count keys from the sequence's first, even once a window has left it behind.
    dropped = kv_offset if settings.invariant and request.get("local_size") is not None else 0
    usual = _usual_pattern(request)
    if usual is None and origin.sequence_ids is not None:
        request["mask_function"] = as_packed(request["mask_function"], origin)
    if usual is None and (not dropped or request["q_length"] > 1):
        return _tensor_mask(request, origin)
    if dropped and origin.filled is not None:
        origin.filled = origin.filled + dropped
    if usual is None:
        # A decode step on a static cache.
        row = allowed_by(_tensor_mask(request, origin)[:, 0, 0])
        before = row.new_ones(len(row), dropped) if padding is None else padding[:, :dropped].bool()
        return Pattern(True, kv_length - 1, dropped + kv_length, torch.cat([before, row], 1), origin, dropped)

    causal, window = usual
    kv_length, kv_offset = kv_length + dropped, kv_offset - dropped
    keys = request.get("q_offset", 0) + request["q_length"] - kv_offset if causal else kv_length
    return Pattern(causal, window, keys, _key_mask(padding, kv_length, kv_offset), origin, dropped)
