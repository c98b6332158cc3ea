"""Adds `--attention-backend attune` to SGLang. Every SGLang process calls `register`."""

import logging
from collections.abc import Callable
from typing import Any

from attune_plugins import untested_version

TESTED = ("1.0.1",)
_logger = logging.getLogger(__name__)


def _create_backend(runner: Any) -> Any:
    untested = untested_version("sglang", TESTED)
    if untested:
        _logger.warning("%s. Check the model's answers.", untested)
    try:
        from attune.integrations.sglang import create_backend

        return create_backend(runner)
    except (AttributeError, ImportError, TypeError) as error:
        if untested:
            raise RuntimeError(f"{untested}, whose interface differs: {error}") from error
        raise


def _admit_gpt_oss(arguments: Any, adjust_for_model: Callable[[Any], None]) -> None:
    """SGLang admits gpt-oss to a fixed list of back ends that have sinks, so attune is checked as Triton."""
    from sglang.srt.arg_groups.model_override_base import model_config_of, resolved_view
    from sglang.srt.arg_groups.overrides import declare_resolution

    settings = ("attention_backend", "prefill_attention_backend", "decode_attention_backend")
    chosen = [name for name in settings if getattr(resolved_view(arguments), name) == "attune"]
    if not chosen or model_config_of(arguments).hf_config.architectures != ["GptOssForCausalLM"]:
        adjust_for_model(arguments)
        return
    declare_resolution(arguments, "attune", **dict.fromkeys(chosen, "triton"))
    adjust_for_model(arguments)
    declare_resolution(arguments, "attune", **dict.fromkeys(chosen, "attune"))


def register() -> None:
    untested = untested_version("sglang", TESTED)
    try:
        from sglang.srt.arg_groups import choices
        from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
        from sglang.srt.layers.attention.attention_registry import register_attention_backend

        register_attention_backend("attune")(_create_backend)
        choices.add_attention_backend_choices(["attune"])
        choices.add_deterministic_attention_backend_choices(["attune"])
        choices.add_radix_supported_deterministic_attention_backend_choices(["attune"])
        # The hook runs for every user, so it is left out where it might fail.
        if not untested:
            register_resolution_hook("handle_model_specific_adjustments")(_admit_gpt_oss)
    except Exception as error:
        _logger.warning("--attention-backend attune is not available: %s (%r).", untested or "a fault", error)
