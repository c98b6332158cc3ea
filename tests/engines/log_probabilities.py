"""Compares an engine's log-probabilities with those of Transformers in float32.

Tokens are not compared, since rounding decides near ties. Transformers is given the tokens that the engine
chose.
"""

import inspect
from typing import NamedTuple

import torch
import transformers


class Answer(NamedTuple):
    prompt: list[int]
    tokens: list[int]
    # For each of `tokens`, the log-probabilities that the engine gave to some candidates, by token id.
    candidates: list[dict[int, float]]


class _RoundingCache(transformers.DynamicCache):
    """Keeps what a cache of `dtype` with scales of 1 would."""

    def __init__(self, dtype, config):
        # Only with the config does a sparse model's cache have room for its indexer's keys.
        super().__init__(config=config if hasattr(config, "index_topk") else None)
        self.stored_as = dtype

    def update(self, keys, values, *arguments, **keywords):
        rounded = (x.to(self.stored_as).to(x.dtype) for x in (keys, values))
        return super().update(*rounded, *arguments, **keywords)


@torch.no_grad()
def _by_transformers(checkpoint, answers, dtype, cache_dtype):
    # The attention is SDPA, or for a model that SDPA cannot run, such as one with sinks, plain PyTorch.
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype, use_kernels=False)
    # SGLang's Transformers has the older name, and ignores the newer.
    cache = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    values = []
    for prompt, tokens, candidates in answers:
        logits = model(
            torch.tensor([prompt + tokens[:-1]]),
            **{cache: _RoundingCache(cache_dtype or dtype, model.config)},
            logits_to_keep=len(tokens),
        ).logits[0]
        rows = logits.float().log_softmax(-1)
        values += [row[list(ids)] for row, ids in zip(rows, candidates, strict=True)]
    return torch.cat(values)


def assert_near_float32(checkpoint, answers, cache_dtype=None):
    """The engine, in bf16, is at most twice as far from float32 as Transformers is in bf16.

    The distance is a root mean square over all the candidates. `cache_dtype` is the engine's, if that is fp8.
    """
    exact = _by_transformers(checkpoint, answers, torch.float32, None)
    peer = _by_transformers(checkpoint, answers, torch.bfloat16, cache_dtype)
    engine = torch.tensor(
        [value for answer in answers for row in answer.candidates for value in row.values()]
    )
    error, peer_error = ((values - exact).square().mean().sqrt().item() for values in (engine, peer))
    print(f"From float32, over {len(exact)} values: the engine {error:.4f}, Transformers {peer_error:.4f}")
    assert error <= 2 * peer_error, (
        f"the engine is {error:.4f} from float32, and Transformers {peer_error:.4f}"
    )
