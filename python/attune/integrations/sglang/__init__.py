"""SGLang's attention back end. `attune_plugins.sglang` registers it, and docs/sglang.md is the manual."""

from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_exec

import attune
from attune.integrations.sglang._backend import AttuneBackend
from attune.integrations.sglang._drafts import serve_draft_models
from attune.integrations.sglang._limits import check_settings
from attune.integrations.sglang._mla import serve_mla_models


def create_backend(runner: ModelRunner) -> AttuneBackend:
    """SGLang calls this on each rank, once the model and its cache exist and before it captures graphs."""
    check_settings(runner)
    if get_exec().deterministic.enable_deterministic_inference:
        attune.configure(invariant=True)
    if runner.use_mla_backend:
        serve_mla_models()
    if runner.is_draft_worker:
        serve_draft_models()
    return AttuneBackend(runner)
