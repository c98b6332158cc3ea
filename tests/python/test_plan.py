"""attune.Plan: a step that is planned once, and run by each layer."""

import weakref

import pytest
import torch
from reference import (
    assert_right,
    assert_same_bits,
    attend_dense,
    attend_packed,
    ints,
    offsets,
    on_both_chips,
    paginate,
    randn,
    random_sequences,
    require_gpu,
)
from test_steps import Step

import attune

MIXED = ((150, 220), (1, 900), (0, 0), (1, 20))


def run(plan, q, k, v, **layer_options):
    out, lse = torch.full_like(q, torch.nan), torch.full((*q.shape[:-3], q.shape[-2], q.shape[-3]), torch.nan)
    assert plan(q, k, v, out=out, lse=lse, **layer_options) is out
    return out, lse


@on_both_chips
@pytest.mark.parametrize("lengths", [MIXED, ((1, 300), (1, 7)), ((70, 70), (70, 70))])
def test_each_layer_is_right_and_has_the_bits_of_an_unplanned_call(lengths):
    step = Step(*lengths)
    plan = attune.Plan(step.q, step.k, step.v, **step.options)
    assert "the default" in plan.description
    for _layer in range(2):
        step.q = randn(*step.q.shape)
        results = run(plan, step.q, step.k, step.v)
        assert_right(*results, attend_packed(step.q, step.lengths_q, *step.sequences, causal=True))
        for planned, unplanned in zip(results, step.attend(), strict=True):
            assert_same_bits(planned, unplanned)


def test_a_layer_has_its_own_strides_pool_scale_and_sinks():
    step = Step(*MIXED)
    plan = attune.Plan(step.q, step.k, step.v, sinks=torch.zeros(4), **step.options)
    q = randn(len(step.q), 3, 4, 64)[:, 1]
    k, v = torch.stack([torch.cat([pool, pool[:3]]) for pool in (step.k, step.v)], 3).unbind(3)
    own = {"scale": 0.2, "sinks": torch.randn(4)}
    expected = attend_packed(q, step.lengths_q, *step.sequences, causal=True, **own)
    assert_right(*run(plan, q, k, v, **own), expected)
    # The next layer has the planned values again.
    expected = attend_packed(q, step.lengths_q, *step.sequences, causal=True, sinks=torch.zeros(4))
    assert_right(plan(q, k, v), None, expected)


def test_a_dense_plan_appends_each_layers_keys():
    q, new_k, new_v = randn(3, 2, 3, 2, 64)
    k, v = randn(2, 2, 40, 2, 64)
    plan = attune.Plan(q, k, v, seqlens_k=ints([40, 40]), causal=True)
    whole = [torch.cat([old[:, :37], new], 1) for old, new in ((k, new_k), (v, new_v))]
    assert_right(*run(plan, q, k, v, k_new=new_k, v_new=new_v), attend_dense(q, *whole, causal=True))
    assert_same_bits(k, whole[0])


def changed_in_place(step, other):
    for name in ("cu_seqlens_q", "seqlens_k", "block_table"):
        step.options[name].copy_(other.options[name])
    for mine, theirs in zip((step.q, step.k, step.v), (other.q, other.k, other.v), strict=True):
        mine.copy_(theirs)
    return attend_packed(other.q, other.lengths_q, *other.sequences, causal=True)


def test_update_follows_lengths_that_changed_in_place():
    step = Step(*MIXED)
    plan = attune.Plan(step.q, step.k, step.v, **step.options)
    expected = changed_in_place(step, Step((1, 1000), (1, 7), (50, 400), (100, 100)))
    plan.update()
    assert_right(*run(plan, step.q, step.k, step.v), expected)


def test_a_plan_that_is_made_in_a_capture_plans_every_replay():
    require_gpu()
    step = Step(*MIXED)
    step.attend()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(attune.Plan(step.q, step.k, step.v, **step.options), step.q, step.k, step.v)
    expected = changed_in_place(step, Step((1, 1000), (1, 7), (50, 400), (100, 100)))
    graph.replay()
    assert_right(*results, expected)


def test_a_plan_keeps_its_numerics_and_not_its_inputs():
    step = Step(*MIXED)
    with attune.configure(invariant=True):
        q = step.q.clone()
        plan, expected = attune.Plan(q, step.k, step.v, **step.options), step.attend()[0]
    planned_q = weakref.ref(q)
    del q
    assert planned_q() is None
    assert "contract" in plan.description
    assert_same_bits(plan(step.q, step.k, step.v), expected)


def test_a_plan_checks_indices_if_it_was_made_to():
    lengths = [20, 5]
    k, v, table = paginate(*random_sequences(lengths), 16, 2)
    q, options = randn(2, 1, 2, 64), {"block_table": table, "seqlens_k": ints(lengths)}
    with attune.configure(check_indices=True):
        plan = attune.Plan(q, k, v, **options)
    plan(q, k, v)
    table[1, 0] = 99
    with pytest.raises(RuntimeError, match=r"sequence 1: .* in block_table is 99"):
        plan(q, k, v)


MISUSES = {
    "q must have the shape": lambda plan, s: plan(s.q[1:], s.k, s.v),
    "q must be torch.bfloat16": lambda plan, s: plan(s.q.half(), s.k.half(), s.v.half()),
    "k must have the shape": lambda plan, s: plan(s.q, s.k[:, :8], s.v[:, :8]),
    "out must have the shape": lambda plan, s: plan(s.q, s.k, s.v, out=s.q[1:]),
    "lse must be torch.float32": lambda plan, s: plan(s.q, s.k, s.v, lse=s.q[..., 0].T),
    "lse needs contiguous tokens": lambda plan, s: plan(s.q, s.k, s.v, lse=torch.zeros(s.q.shape[:2]).T),
    "another kernel": lambda plan, s: plan(s.q, s.k, s.v, softcap=5.0),
    "seqlens_k is fixed": lambda plan, s: plan(s.q, s.k, s.v, seqlens_k=offsets([1, 1, 1])),
    "no option 'casual'": lambda plan, s: plan(s.q, s.k, s.v, casual=True),
    "sinks must be a tensor": lambda plan, s: plan(s.q, s.k, s.v, sinks=[0.0] * 4),
    "k must be a tensor": lambda plan, s: plan(s.q, 3, s.v),
    "is on meta": lambda plan, s: plan(s.q.to("meta"), s.k, s.v),
    "no backward pass": lambda plan, s: plan(s.q.requires_grad_(), s.k, s.v),
    "its own work list": lambda _, s: attune.Plan(s.q, s.k, s.v, work_list=s.build_list(), **s.options),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_a_misuse_is_named(cause):
    step = Step(*MIXED)
    plan = attune.Plan(step.q, step.k, step.v, **step.options)
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=cause):
        MISUSES[cause](plan, step)
