"""A plug-in for the tests' engines. It fills the gaps in SGLang's CPU platform, and writes down each step."""

import itertools
import os
import pickle
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

CANDIDATES = 20


class Call(NamedTuple):
    dim: int
    q: torch.Tensor
    out: torch.Tensor


class Step(NamedTuple):
    is_draft: bool
    backend: str
    mode: str
    requests: list[str]
    queries: list[int]  # For each request, in an extend or a decode.
    tokens: list[int]
    positions: list[int]
    cache_dtype: torch.dtype
    pools: int
    calls: list[Call]
    candidates: list[
        dict[int, float]
    ]  # For each request, the log-probabilities of the likeliest next tokens.

    def last_positions(self):
        return [self.positions[end - 1] for end in itertools.accumulate(self.queries)]


_calls = []
_numbers = itertools.count()


def _note_call(out, layer, q, *arguments, **keywords):
    rows = out[0] if isinstance(out, tuple) else out
    _calls.append(Call(layer.qk_head_dim, q.flatten(1).clone(), rows.flatten(1).clone()))


def _note_step(forward, runner, batch, *arguments, **keywords):
    from sglang.srt.model_executor.forward_context import get_attn_backend, has_forward_context
    from sglang.srt.runtime_context import get_parallel

    # Start-up is over. From here on, a kernel that is not loaded yet can be neither generated nor found.
    os.environ["ATTUNE_COMMAND"] = "/kernels/must/be/ready/before/the/first/step"
    # The runner turns a mixed step into an extend.
    mode = batch.forward_mode.name
    backend = get_attn_backend() if has_forward_context() else runner.attn_backend
    tokens = batch.input_ids.tolist()
    _calls.clear()
    result = forward(runner, batch, *arguments, **keywords)
    likeliest = result.logits_output.next_token_logits.float().log_softmax(1).topk(CANDIDATES)
    step = Step(
        runner.is_draft_worker,
        type(backend).__name__,
        mode,
        batch.rids,
        batch.extend_seq_lens_cpu or [1] * batch.batch_size,
        tokens,
        batch.positions.tolist(),
        runner.kv_cache_dtype,
        len(runner.token_to_kv_pool.layer_router.sub_pools()),
        _calls,
        [
            dict(zip(ids.tolist(), values.tolist(), strict=True))
            for values, ids in zip(*likeliest, strict=True)
        ],
    )
    if get_parallel().tp_rank == 0:
        Path(os.environ["PROBE_FOLDER"], f"step-{next(_numbers):05}").write_bytes(pickle.dumps(step))
    return result


def _fp8_of_gfx942(chosen, **settings):
    name, dtype = chosen
    return name, torch.float8_e4m3fnuz if dtype == torch.float8_e4m3fn else dtype


def _any_rotary_embedding(make, *arguments, device=None, **keywords):
    """For a CPU, DeepSeek's models insist on one kind."""
    return make(*arguments, **keywords)


def _invariant_linear(linear, method, layer, x, bias=None):
    """SGLang's batch-invariant products are for GPUs. Here each row is a product of its own."""
    from sglang.srt.runtime_context import get_exec

    if not get_exec().deterministic.enable_deterministic_inference:
        return linear(method, layer, x, bias)
    return torch.cat([linear(method, layer, row, bias) for row in x.split(1)])


def _allow_context_parallelism(make_groups, *arguments, **keywords):
    """Its collectives work over gloo, but SGLang asks for a GPU."""
    with mock.patch("sglang.srt.distributed.parallel_state.is_cuda", return_value=True):
        return make_groups(*arguments, **keywords)


def _speculate_with_triton():
    """SGLang's bookkeeping for drafts is compiled for a CPU, but for an Intel GPU it is in Triton."""
    from sglang.kernels.ops.kvcache import cache_move
    from sglang.kernels.ops.speculative import cache_locs, eagle, spec_tree
    from sglang.srt.mem_cache import allocation

    for module in allocation, cache_move, cache_locs, eagle, spec_tree:
        module._is_cpu, module._is_xpu = False, True


def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    _speculate_with_triton()
    for target, hook, kind in (
        ("layers.radix_attention.RadixAttention.forward", _note_call, HookType.AFTER),
        ("model_executor.model_runner.ModelRunner.forward", _note_step, HookType.AROUND),
        ("mem_cache.kv_cache_dtype.configure_kv_cache_dtype", _fp8_of_gfx942, HookType.AFTER),
        ("layers.rotary_embedding.factory.get_rope_wrapper", _any_rotary_embedding, HookType.AROUND),
        ("distributed.parallel_state.initialize_model_parallel", _allow_context_parallelism, HookType.AROUND),
        (
            "model_executor.model_runner.ModelRunner.maybe_enable_batch_invariant_mode",
            lambda runner: None,
            HookType.REPLACE,
        ),
        ("layers.quantization.unquant.UnquantizedLinearMethod.apply", _invariant_linear, HookType.AROUND),
    ):
        HookRegistry.register(f"sglang.srt.{target}", hook, kind)
