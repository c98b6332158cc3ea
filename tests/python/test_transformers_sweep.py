"""A sample of `scripts/sweep-transformers`."""

import random

import pytest
import transformers
from model_sweep import CASES, compare
from tiny_models import all_types, takes_tokens

_SAMPLE_SIZE = 16


def test_a_seeded_sample_equals_eager_attention_or_is_refused():
    kinds = filter(takes_tokens, random.Random(0).sample(all_types(), len(all_types())))
    reports = {kind: compare(kind) for kind, _ in zip(kinds, range(_SAMPLE_SIZE), strict=False)}
    assert not {kind: report.faults for kind, report in reports.items() if report.faults}
    served = [report for report in reports.values() if report.verdict == "equal" and report.sensitive]
    assert len(served) >= _SAMPLE_SIZE // 2
    assert {case for report in served for case in report.errors} == set(CASES)


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        ("git", "refused in part"),  # It adds the mask to its own scores.
        ("deepseek_v4", "refused in part"),  # It extends the mask.
        ("doge", "equal"),  # It makes a bias from the mask.
        ("bridgetower", "equal"),  # A layer with no mask is marked causal, and is not.
        ("diffusion_gemma", "equal"),  # A layer names a window, and has none.
        ("gpt_bigcode", "equal"),  # Its attention function is not given the positions.
        ("bigbird_pegasus", "refused"),
    ],
)
def test_types_that_treat_their_masks_unusually(kind, verdict):
    report = compare(kind)
    assert not report.faults
    assert report.verdict == verdict
    assert report.sensitive


def test_the_comparison_catches_a_boolean_mask(monkeypatch):
    masks = transformers.AttentionMaskInterface._global_mapping
    monkeypatch.setitem(masks, "attune", masks["sdpa"])
    assert {"unpadded", "left padding", "generation"} <= set(compare("git").faults)
