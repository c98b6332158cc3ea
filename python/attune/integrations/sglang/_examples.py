"""Each way in which a step may call the model's layers, for start-up and for ATTUNE_RECORD."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

from attune import Options
from attune.integrations._startup import Example
from attune.integrations.sglang._layers import Layer, pages_of
from attune.integrations.sglang._mla import may_expand
from attune.integrations.sglang._sequences import Sequences
from attune.integrations.sglang._step import StepBuilder


class Examples(NamedTuple):
    with_prompts: list[Example]
    without_prompts: list[Example]


def examples_of(
    runner: ModelRunner,
    layers: Iterable[tuple[int, Layer, Tensor | None]],
    builder: StepBuilder,
    trees: Tensor | None,
) -> Examples:
    """`layers` has each one's id and sinks. Building the steps also compiles the kernels of `_indices`."""
    tokens = 1 if trees is None else trees.shape[1]
    starts = torch.tensor([0, tokens], dtype=torch.int32, device=runner.device)
    padding = torch.zeros(1, dtype=torch.int64, device=runner.device)
    sequences = Sequences(padding, starts, starts[1:], tokens, tokens, tokens)
    prompt, decode = builder.build(sequences, padding, None), builder.build(sequences, padding, trees)

    def new(heads: int, dim: int) -> Tensor:
        return torch.empty(tokens, heads, dim, dtype=runner.dtype, device=runner.device)

    examples = Examples([], [])
    unlike = {(layer.kind, sinks is None): (index, layer.values(sinks)) for index, layer, sinks in layers}
    for (kind, _), (index, values) in unlike.items():
        q = new(kind.heads, kind.dim)
        keys: Options
        if kind.expanded:
            if not may_expand():
                continue
            k, v, keys = new(kind.kv_heads, kind.dim), new(kind.kv_heads, kind.dim_v), prompt.packed_keys()
        else:
            k, v = pages_of(runner.token_to_kv_pool.layer_router.layer(index), kind, runner.page_size)
            keys = prompt.pages[kind.pool]
            examples.without_prompts.append(Example(q, k, v, decode.options(kind, keys) | values))
            if get_parallel().attn_dcp_size > 1:
                k, v, keys = k[:, :1], v[:, :1], {"kv_indptr": starts, "kv_indices": starts[:1]}
        examples.with_prompts.append(Example(q, k, v, prompt.options(kind, keys) | values))
    return examples
