"""vLLM's attention back ends. `attune_plugins.vllm` registers them, and docs/vllm.md is the manual."""

from attune_plugins import untested_version
from attune_plugins.vllm import TESTED_VERSIONS, logger
from vllm.compilation import backends as compilation
from vllm.config import get_current_vllm_config_or_none

from attune.integrations.vllm._backends import AttuneBackend, AttuneMLABackend, AttuneSparseMLABackend
from attune.integrations.vllm._mla_prefill import AttuneMLAPrefillBackend

__all__ = [
    "AttuneBackend",
    "AttuneMLABackend",
    "AttuneMLAPrefillBackend",
    "AttuneSparseMLABackend",
    "backend_for_model",
]

if _untested := untested_version("vllm", TESTED_VERSIONS):
    logger.warning("%s. Check its answers against another back end's.", _untested)


def backend_for_model() -> type[AttuneBackend] | type[AttuneMLABackend]:
    """The class for the model that vLLM is building. The user gives one name for all three."""
    config = get_current_vllm_config_or_none()
    if config is None:
        return AttuneBackend
    # A draft model is built under its target's config, and only the tag tells them apart.
    drafting = config.speculative_config is not None and compilation.model_tag != "backbone"
    model = config.speculative_config.draft_model_config if drafting else config.model_config
    if model is None or not model.use_mla:
        return AttuneBackend
    return AttuneSparseMLABackend if hasattr(model.hf_text_config, "index_topk") else AttuneMLABackend
