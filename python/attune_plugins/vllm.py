"""Gives vLLM the name ATTUNE. vLLM asks this module for a class only once a user has chosen that name."""

import logging
from enum import Enum
from typing import Any

from attune_plugins import untested_version

TESTED_VERSIONS = ("0.36.0",)
_CLASS_NAMES = ("Backend", "MLAPrefillBackend")
# vLLM prints only the loggers beneath its own.
logger = logging.getLogger("vllm.plugins.attune")


def _enum_member(class_name: str) -> Enum:
    """ATTUNE among vLLM's back ends, or among its MLA prefill back ends. It is added if it is not there."""
    if class_name == "Backend":
        from vllm.v1.attention.backends.registry import AttentionBackendEnum as Names
        from vllm.v1.attention.backends.registry import register_backend as add
    else:
        from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum as Names
        from vllm.v1.attention.backends.mla.prefill.registry import register_mla_prefill_backend as add

    if "ATTUNE" not in Names.__members__:
        add("ATTUNE", f"{__name__}.{class_name}")
        # A spawned worker unpickles its config before it loads any plug-in, and would not know this member.
        Names.ATTUNE.__reduce_ex__ = lambda protocol: (_enum_member, (class_name,))
    member: Enum = Names.ATTUNE
    return member


def register() -> None:
    try:
        for class_name in _CLASS_NAMES:
            _enum_member(class_name)
    except Exception as error:
        logger.warning("The ATTUNE attention back end is not available: %s", _why(error))


def _why(error: Exception) -> str:
    return ": ".join(filter(None, (untested_version("vllm", TESTED_VERSIONS), repr(error))))


def __getattr__(name: str) -> Any:
    if name not in _CLASS_NAMES:
        raise AttributeError(name)
    try:
        from attune.integrations import vllm as back_ends
    except Exception as error:
        # Not an ImportError, whose message vLLM drops.
        raise RuntimeError(f"The ATTUNE attention back end cannot be loaded: {_why(error)}") from error
    return back_ends.backend_for_model() if name == "Backend" else back_ends.AttuneMLAPrefillBackend
