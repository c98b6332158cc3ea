"""Attention for the draft model of EAGLE and STANDALONE speculation."""

import functools
from collections.abc import Callable

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.speculative.draft_utils import DraftBackendFactory

from attune.integrations.sglang._backend import AttuneBackend
from attune.integrations.sglang._sequences import Branches


class DraftSteps:
    """A back end for each decode of a draft. SGLang prepares them all at once, and then runs them in turn."""

    needs_cpu_seq_lens = False

    def __init__(self, runner: ModelRunner, branches: int, steps: int) -> None:
        # The first token of a draft comes from the draft model's last extend.
        self.attn_backends = [
            AttuneBackend(runner, Branches(branches, steps, drafted)) for drafted in range(1, steps)
        ]

    def init_forward_metadata(self, batch: ForwardBatch) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata(batch)

    def init_forward_metadata_in_graph(self, batch: ForwardBatch) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata_in_graph(batch)

    def init_forward_metadata_out_graph(self, batch: ForwardBatch, in_capture: bool = False) -> None:
        """A replay needs nothing from the host."""

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A step's tensors are in the graph's own memory."""


def _add_attune(
    factory: DraftBackendFactory,
    setting: str,
    makers: dict[str, Callable[[], tuple[str, object]]],
    error: str,
    stamps_children: bool = False,
) -> None:
    runner = factory.draft_model_runner
    if stamps_children:
        makers["attune"] = lambda: ("attune", DraftSteps(runner, factory.topk, factory.speculative_num_steps))
    else:
        makers["attune"] = lambda: ("attune", AttuneBackend(runner))


@functools.cache
def serve_draft_models() -> None:
    """SGLang's table of draft back ends has no function to add one, so a plug-in hook does."""
    target = f"{DraftBackendFactory.__module__}.DraftBackendFactory._create_backend"
    HookRegistry.register(target, _add_attune, HookType.BEFORE)
    HookRegistry.apply_hooks()
