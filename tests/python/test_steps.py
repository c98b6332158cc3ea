"""Serving steps: decodes, prompts and empty sequences in one call."""

import random
import runpy
from pathlib import Path

import pytest
import torch
from reference import (
    assert_right,
    assert_same_bits,
    attend_packed,
    ints,
    offsets,
    on_both_chips,
    paginate,
    randn,
    random_sequences,
)

import attune
from attune import _plans


class Step:
    def __init__(self, *lengths):
        self.lengths_q, lengths_k = map(list, zip(*lengths, strict=True))
        self.q = randn(sum(self.lengths_q), 4, 64)
        self.sequences = random_sequences(lengths_k)
        self.k, self.v, table = paginate(*self.sequences, 16, 64)
        self.options = {
            "cu_seqlens_q": offsets(self.lengths_q),
            "max_seqlen_q": max(self.lengths_q),
            "seqlens_k": ints(lengths_k),
            "block_table": table,
            "causal": True,
        }

    def attend(self, **options):
        out = torch.full_like(self.q, torch.nan)
        return attune.attention_with_lse(self.q, self.k, self.v, out=out, **self.options | options)

    def build_list(self, **options):
        return attune.build_work_list(self.q, self.k, self.v, **self.options | options)

    def check(self, **options):
        assert_right(
            *self.attend(**options), attend_packed(self.q, self.lengths_q, *self.sequences, causal=True)
        )


@on_both_chips
@pytest.mark.parametrize("seed", range(2))
def test_a_random_step_is_right_with_its_own_list_or_a_shared_one(seed):
    dice = random.Random(seed)
    lengths = [(0, 0), (0, 40), (dice.randint(70, 200), 220), *((1, dice.randint(1, 1024)) for _ in range(4))]
    step = Step(*dice.sample(lengths, len(lengths)))
    step.check()
    work_list = step.build_list()
    for _layer in range(2):
        step.check(work_list=work_list)


@pytest.mark.parametrize("packed", [False, True])
def test_a_shared_list_serves_keys_that_are_not_paged(packed):
    lengths = [150, 1, 39] if packed else [70] * 3
    q, k, v = randn(3, sum(lengths), 2, 64)
    expected = attend_packed(q, lengths, k.split(lengths), v.split(lengths), causal=True)
    options = {"cu_seqlens_q": offsets(lengths), "max_seqlen_q": 150, "causal": True}
    if packed:
        options["cu_seqlens_k"] = offsets(lengths)
    else:
        k, v = k.view(3, 70, 2, 64), v.view(3, 70, 2, 64)
    work_list = attune.build_work_list(q, k, v, **options)
    assert_right(*attune.attention_with_lse(q, k, v, work_list=work_list, **options), expected)


def test_a_list_is_built_again_in_place():
    first, second = Step((150, 150), (1, 900), (1, 20)), Step((1, 1000), (1, 7), (150, 400))
    work_list = first.build_list()
    assert second.build_list(out=work_list) is work_list
    second.check(work_list=work_list)


@pytest.mark.parametrize("invariant", [False, True])
def test_understated_bounds_lose_nothing(invariant):
    with attune.configure(invariant=invariant):
        Step((200, 700), (1, 600)).check(max_seqlen_q=16, max_seqlen_k=16)


def test_invariant_bits_do_not_depend_on_the_step():
    step = Step((1, 1000), (130, 130), (1, 30))
    with attune.configure(invariant=True):
        mixed, _ = step.attend()
        options = {name: step.options[name][:1] for name in ("seqlens_k", "block_table")}
        alone = attune.attention(step.q[None, :1], step.k, step.v, causal=True, **options)
    assert_same_bits(mixed[:1], alone[0])


def test_a_list_that_is_not_this_calls_is_refused():
    step = Step((150, 150), (1, 900))
    work_list = step.build_list()
    for stranger in (work_list.clone(), work_list[:-32], Step((1, 5), (1, 5), (1, 5)).build_list()):
        with pytest.raises(ValueError, match="work_list is not what build_work_list gave"):
            step.attend(work_list=stranger)
    with pytest.raises(ValueError, match="out is not what build_work_list gave"):
        step.build_list(out=work_list.clone())


def test_lists_and_steps_outlive_the_cache_of_plans():
    step = Step((150, 150), (1, 900))
    work_list, planned = step.build_list(), attune.Plan(step.q, step.k, step.v, **step.options)
    _plans._plan.cache_clear()
    step.check(work_list=work_list)
    assert_same_bits(planned(step.q, step.k, step.v), step.attend()[0])


def test_a_compiled_step_shares_its_list():
    step = Step((150, 150), (1, 900))

    def layer():
        return attune.attention(step.q, step.k, step.v, work_list=step.build_list(), **step.options) * 2

    assert_same_bits(torch.compile(layer, backend="aot_eager")(), layer())


def test_the_packed_functions_take_over_65535_sequences():
    lengths = [0] * 66000
    lengths[0], lengths[65535], lengths[-1] = 3, 20, 9
    q, k, v = randn(3, sum(lengths), 2, 64)
    out = attune.flash_attn_varlen_func(q, k, v, offsets(lengths), offsets(lengths), 20, 20, causal=True)
    used = [length for length in lengths if length > 0]
    assert_right(out, None, attend_packed(q, used, k.split(used), v.split(used), causal=True))


def test_the_serving_example_mixes_prompts_and_decodes(capsys):
    with attune.configure():
        runpy.run_path(Path(__file__).parents[2] / "examples/serving_loop.py", run_name="__main__")
    steps = [line.split(":")[0].split(" + ") for line in capsys.readouterr().out.splitlines()]
    counts = [[int(sequence.split()[0]) for sequence in step] for step in steps]
    assert any(min(step) == 1 and max(step) > 64 for step in counts)
