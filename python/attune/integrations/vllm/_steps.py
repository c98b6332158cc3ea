"""What the back ends share: preparing at start-up, planning once a step, and recording the steps."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from attune_plugins.vllm import logger
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.forward_context import get_forward_context
from vllm.platforms import current_platform
from vllm.utils import jit_monitor
from vllm.utils.math_utils import cdiv
from vllm.v1.attention.backend import CommonAttentionMetadata, max_decode_query_len

import attune
from attune._settings import settings
from attune.integrations._recording import Lengths, step_recorder
from attune.integrations._startup import Example, prepare
from attune.integrations.vllm._metadata import AttuneMetadata

FP8_CACHES = ("fp8", "fp8_e4m3")


def is_invariant() -> bool:
    return bool(envs.VLLM_BATCH_INVARIANT or settings.invariant)


def typed(cache: Tensor, kv_cache_dtype: str) -> Tensor:
    """vLLM keeps an fp8 cache as bytes."""
    return cache.view(current_platform.fp8_dtype()) if kv_cache_dtype in FP8_CACHES else cache


def step_plans() -> dict[Hashable, attune.Plan]:
    """The plans of this forward pass. The first layer of each kind adds one, and the others reuse it.

    vLLM makes a new context for every pass, even where it keeps the metadata, as between draft steps. So a
    captured graph holds the work list's kernel, and a plan's workspace is freed when the pass ends.
    """
    plans: dict[Hashable, attune.Plan] = get_forward_context().additional_kwargs.setdefault("attune", {})
    return plans


class Recorder:
    """Passes the real steps of some layers to ATTUNE_RECORD, if that is set."""

    def __init__(self, examples: Sequence[Example], config: VllmConfig) -> None:
        recorder = step_recorder(examples)
        self._recorder = recorder if recorder and get_tensor_model_parallel_rank() == 0 else None
        self._warms_up = config.kernel_config.enable_jit_warmup
        self._longest_decode = max_decode_query_len(config)

    def add_lengths(self, read_lengths: Callable[[], Lengths], has_prompts: bool = True) -> None:
        # vLLM's warm-up steps look like real ones. It starts the monitor after the last of them.
        if self._recorder is not None and (jit_monitor.is_active() or not self._warms_up):
            self._recorder.add(read_lengths, has_prompts)

    def add(self, step: CommonAttentionMetadata, served: AttuneMetadata, ranks: int) -> None:
        """`served` has the step's first requests, or all of them. Their keys are shared among `ranks`."""
        if self._recorder is not None and not _is_dummy(step):
            read_lengths = partial(_host_lengths, step, len(served.seq_lens), ranks)
            self.add_lengths(read_lengths, served.max_query_len > self._longest_decode)

    def add_listed(self, step: CommonAttentionMetadata, most_keys: int) -> None:
        """For layers in which each token is a sequence, with a list of up to `most_keys` earlier tokens."""
        if self._recorder is not None and not _is_dummy(step):
            self.add_lengths(
                partial(_list_lengths, step, most_keys), step.max_query_len > self._longest_decode
            )


def start_up(config: VllmConfig, *calls: Sequence[Example]) -> list[Recorder]:
    """Gets the kernels ready. Each of `calls` has examples that see the same lengths, and gets a recorder."""
    attune.configure(invariant=is_invariant())
    recorders = [Recorder(examples, config) for examples in calls]
    start = time.perf_counter()
    prepare(example for examples in calls for example in examples)
    logger.info(
        "attune's kernels for a group of layers took %.1f s to get ready.", time.perf_counter() - start
    )
    return recorders


def _is_dummy(step: CommonAttentionMetadata) -> bool:
    """A real request either is in its prompt or has earlier keys. Idle data-parallel ranks run dummies."""
    if step.is_prefilling is None or step.seq_lens_cpu_upper_bound is None:
        return False
    return bool(not step.is_prefilling[0] and step.seq_lens_cpu_upper_bound[0] == step.query_start_loc_cpu[1])


def _host_lengths(step: CommonAttentionMetadata, requests: int, ranks: int) -> Lengths:
    """Under speculation the keys may count drafts that were rejected."""
    queries = step.query_start_loc_cpu[: requests + 1].diff()
    keys = step.seq_lens if step.seq_lens_cpu_upper_bound is None else step.seq_lens_cpu_upper_bound
    return queries.tolist(), [cdiv(length, ranks) for length in keys[:requests].tolist()]


def _list_lengths(step: CommonAttentionMetadata, most_keys: int) -> Lengths:
    requests = zip(*_host_lengths(step, step.num_reqs, 1), strict=True)
    lengths = [min(keys - later, most_keys) for queries, keys in requests for later in range(queries)]
    return [1] * len(lengths), lengths
