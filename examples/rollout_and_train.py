"""Samples from a model with a KV cache, scores the samples again with gradients on, and then trains.

In invariant mode the two sets of log-probabilities are the same bits, as on-policy reinforcement learning
assumes. Without a GPU, attention is simulated.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import attune.transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "To train a language model, you first need"]
LESSON = "attune generates attention kernels, tunes them on your GPU, and gives the same bits in any batch."
BLOCK_ROWS = 16


def in_blocks(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """PyTorch orders a sum by the tensor's shape. With always as many rows, a row's bits are its own."""

    def by_block(x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        padded = torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % BLOCK_ROWS))
        results = torch.cat([function(block) for block in padded.split(BLOCK_ROWS)])
        return results[: len(rows)].view(*x.shape[:-1], -1)

    return by_block


log_softmax = in_blocks(lambda logits: logits.float().log_softmax(-1))


def load(attention: str, layers: int | None) -> Any:
    # On a GPU, Transformers would otherwise download other libraries' kernels for the remaining layers.
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16, attn_implementation=attention, use_kernels=False
    )
    model.model.layers = model.model.layers[:layers]
    return model.to(torch.get_default_device())


def roll_out(model: Any, tokens: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From left-padded prompts: the sampled tokens and their log-probabilities, each [batch, count]."""
    samples, scores, cache = [], [], None
    for _ in range(count):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        step = model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        choices = log_softmax(step.logits[:, -1])
        tokens = torch.multinomial(choices.exp(), 1)
        samples.append(tokens)
        scores.append(choices.gather(1, tokens))
        mask, cache = torch.nn.functional.pad(mask, (0, 1), value=1), step.past_key_values
    return torch.cat(samples, 1), torch.cat(scores, 1)


def rescore(model: Any, prompt: Tensor, sample: Tensor) -> Tensor:
    """One sequence alone, with no padding and no cache."""
    logits = model(torch.cat([prompt, sample[:-1]])[None], use_cache=False).logits[0, -len(sample) :]
    return log_softmax(logits).gather(1, sample[:, None])[:, 0]


def compare_scores(model: Any, tokenizer: Any, count: int) -> None:
    # attune makes attention invariant, and this does so for the other layers that sum.
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | type(model.model.norm)):
            module.forward = in_blocks(module.forward)
    prompts = tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    with torch.no_grad():
        samples, scores = roll_out(model, prompts.input_ids, prompts.attention_mask, count)
    rows = zip(prompts.input_ids, prompts.attention_mask.bool(), samples, strict=True)
    rescored = torch.stack([rescore(model, prompt[kept], sample) for prompt, kept, sample in rows])
    rescored.sum().backward()
    for prompt, text in zip(PROMPTS, tokenizer.batch_decode(samples), strict=True):
        print(f"{prompt} ...{text!r}")
    print(f"{int((rescored == scores).sum())} of {scores.numel()} log-probabilities are equal")
    if not torch.equal(rescored, scores):
        sys.exit("they should all be")


def train(model: Any, tokens: Tensor, steps: int) -> list[float]:
    """The loss before each step. The weights are float32, and the layers run in bf16."""
    optimizer = torch.optim.SGD(model.float().parameters(), lr=2e-3)
    losses = []
    for _ in range(steps):
        with torch.autocast(tokens.device.type, torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare_training(tokens: Tensor, layers: int | None, steps: int) -> None:
    ours, theirs = (train(load(attention, layers), tokens, steps) for attention in ("attune", "sdpa"))
    for step, losses in enumerate(zip(ours, theirs, strict=True)):
        print("step {}: the loss is {:.3f} with attune, and {:.3f} with SDPA".format(step, *losses))
    fall = theirs[0] - theirs[-1]
    if not all(abs(one - other) < 0.1 * fall for one, other in zip(ours, theirs, strict=True)):
        sys.exit("they should differ by less than a tenth of what SDPA's falls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--new-tokens", type=int, default=8, help="to sample after each prompt")
    parser.add_argument("--steps", type=int, default=5, help="of training; at least 2")
    parser.add_argument("--layers", type=int, help="keep only this many of the model's")
    given = parser.parse_args()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    words = AutoTokenizer.from_pretrained(MODEL)
    with attune.configure(invariant=True, simulator="mi355x"):
        compare_scores(load("attune", given.layers), words, given.new_tokens)
        compare_training(words(LESSON, return_tensors="pt").input_ids, given.layers, given.steps)
