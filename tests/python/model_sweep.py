"""Compares attune with eager attention on tiny models. `scripts/sweep-transformers` runs this on every type.

A model runs in float32, and only what it hands to attune is rounded, to float16. So a right result is far
closer to eager's than a wrong mask's is.
"""

import argparse
import collections
import contextlib
import functools
import inspect
import sys
import warnings
from dataclasses import dataclass, field

import torch
import transformers
from tiny_models import all_types, takes_tokens, tiny_model
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import attune.transformers

# On the worst token's relative error.
TOLERANCE = 2e-2
_TOKENS, _PADDING, _FIRST_SEQUENCE, _STEPS = 16, 5, 7, 3


def _tokens(rows=2, length=_TOKENS):
    return (torch.arange(rows * length).view(rows, length) * 37 + 11) % 89 + 5


def _left_padding():
    return (torch.arange(_TOKENS) >= torch.tensor([[0], [_PADDING]])).long()


def _other_inputs(model, tokens):
    """What a model cannot run without, besides its tokens."""
    needs_image = model.config.model_type in ("bridgetower", "vilt")
    parameters, inputs = inspect.signature(model.forward).parameters, {}
    if "pixel_values" in parameters and (
        needs_image or parameters["pixel_values"].default is inspect.Parameter.empty
    ):
        size = getattr(model.config, "vision_config", model.config).image_size
        inputs["pixel_values"] = (
            torch.linspace(-2, 2, 3 * size**2).view(3, size, size).repeat(len(tokens), 1, 1, 1)
        )
    if "qformer_input_ids" in parameters:
        inputs["qformer_input_ids"] = tokens
    if "bbox" in parameters:
        inputs["bbox"] = tokens.new_zeros(*tokens.shape, 4)
    return inputs


def _without_padding(model, output, mask):
    if model.config.model_type == "videoprism":
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)  # It appends a token.
    return output[mask.bool()] if output.shape[:2] == mask.shape else output


def _forward(model, tokens, **inputs):
    """A vector for each token that is not padding, or else whatever the model gives."""
    if not model.can_generate() and hasattr(model, "get_text_features"):
        output = model.get_text_features(input_ids=tokens, **inputs)
    else:
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = tokens
        if model.config.model_type == "diffusion_gemma":
            inputs["decoder_input_ids"] = tokens
        if model.config.model_type == "diffusion_gemma" and "attention_mask" in inputs:
            inputs["decoder_attention_mask"] = torch.cat(
                [inputs["attention_mask"], torch.ones_like(tokens)], 1
            )
        output = model(input_ids=tokens, **inputs, **_other_inputs(model, tokens))
    if not isinstance(output, torch.Tensor):
        values = (output.get("logits"), output.get("last_hidden_state"), *output.values())
        output = next(value for value in values if isinstance(value, torch.Tensor))
    return _without_padding(model, output, inputs["attention_mask"]) if "attention_mask" in inputs else output


def _generate(model, padded, **options):
    """The tokens are forced, so that a near tie cannot send two runs different ways."""
    output = model.generate(
        input_ids=_tokens(),
        attention_mask=_left_padding() if padded else torch.ones_like(_tokens()),
        prefix_allowed_tokens_fn=lambda row, tokens: [20 + row + len(tokens)],
        max_new_tokens=_STEPS,
        forced_eos_token_id=None,
        do_sample=False,
        num_beams=1,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
        **_other_inputs(model, _tokens()),
    )
    return torch.stack(output.logits)


def _packed(model, tokens=None, **inputs):
    positions = torch.cat([torch.arange(_FIRST_SEQUENCE), torch.arange(_TOKENS - _FIRST_SEQUENCE)])
    return _forward(model, _tokens(1) if tokens is None else tokens, position_ids=positions[None], **inputs)


def _lengths():
    bounds = torch.tensor([0, _FIRST_SEQUENCE, _TOKENS])
    return {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": None, "max_length_k": None}


def _packed_by_eager(model, **inputs):
    """Eager attention keeps sequences apart only without a cache, and only in some types."""
    other_first = _tokens(1) + (torch.arange(_TOKENS) < _FIRST_SEQUENCE)
    first, second = (_packed(model, tokens, use_cache=False) for tokens in (_tokens(1), other_first))
    if (
        first.shape[1] != _TOKENS
        or worst_error(first[:, _FIRST_SEQUENCE:], second[:, _FIRST_SEQUENCE:]) > 1e-5
    ):
        raise NotImplementedError("the type has no packing")
    return _packed(model, use_cache=False, **inputs)


_RUNS = {
    "unpadded": lambda model: _forward(model, _tokens()),
    "left padding": lambda model: _forward(model, _tokens(), attention_mask=_left_padding()),
    "right padding": lambda model: _forward(model, _tokens(), attention_mask=_left_padding().flip(1)),
    "generation": functools.partial(_generate, padded=False),
    "padded generation": functools.partial(_generate, padded=True),
    "static cache": functools.partial(
        _generate, padded=True, cache_implementation="static", disable_compile=True
    ),
    "packing": functools.partial(_packed, use_cache=False),
}
# Each case's run under eager attention, and under attune. A type has those whose first run succeeds.
CASES = {name: (run, run) for name, run in _RUNS.items()} | {
    "packing with a cache": (_packed_by_eager, _packed),
    "packing by lengths": (
        lambda model: _packed_by_eager(model, **_lengths()),
        lambda model: _packed(model, **_lengths()),
    ),
}


def worst_error(ours, exact):
    errors = (ours - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=1e-20)
    return float(errors.nan_to_num(torch.inf).max())


def _notices_its_mask(model, expected):
    """Whether the comparison can fail: eager attention must give other results if it sees the padding."""
    if not {"unpadded", "left padding"} <= set(expected):
        return False
    unmasked, masked = (
        _without_padding(model, expected["unpadded"], _left_padding()),
        expected["left padding"],
    )
    return unmasked.shape != masked.shape or worst_error(unmasked, masked) > 2 * TOLERANCE


@dataclass
class Report:
    unbuilt: str = ""  # Why eager attention could run no case.
    errors: dict = field(default_factory=dict)  # By case, as are the next two.
    refusals: dict = field(default_factory=dict)
    crashes: dict = field(default_factory=dict)  # Exceptions that do not name attune.
    calls: int = 0  # Of attune's attention function.
    sensitive: bool = False

    @property
    def faults(self):
        return {case: error for case, error in self.errors.items() if error > TOLERANCE} | self.crashes

    @property
    def verdict(self):
        if self.unbuilt:
            return "not built"
        if self.faults:
            return "WRONG"
        if self.refusals:
            return "refused in part" if self.errors else "refused"
        return "equal" if self.calls else "equal, without calling attune"


@contextlib.contextmanager
def in_float16(report):
    attend = ALL_ATTENTION_FUNCTIONS["attune"]

    def rounded(module, query, key, value, *args, **kwargs):
        report.calls += 1
        out, weights = attend(module, query.half(), key.half(), value.half(), *args, **kwargs)
        return out.to(query.dtype), weights

    transformers.AttentionInterface.register("attune", rounded)
    try:
        yield
    finally:
        transformers.AttentionInterface.register("attune", attend)


def _message(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def _seeded(run, model):
    torch.manual_seed(0)
    return run(model)


def _with_attune(kind, model):
    """Transformers does not switch a model that lacks AttentionInterface, but builds one with any name."""
    model.set_attn_implementation("attune")
    return model if model.config._attn_implementation == "attune" else tiny_model(kind, "attune")


@torch.no_grad()
def compare(kind):
    report, expected, failures = Report(), {}, []
    try:
        # BLT pools the padding into its patches. A padded query sees no key: eager attention then gives it
        # the mean of all values, future ones too, and SDPA gives it 0 as attune does.
        model = tiny_model(kind, "sdpa" if kind == "blt" else "eager")
    except Exception as error:
        return Report(unbuilt=_message(error))
    for case, (run, _) in CASES.items():
        try:
            if (result := _seeded(run, model)).isfinite().all():
                expected[case] = result
        except Exception as error:
            failures.append(_message(error))
    if not expected:
        return Report(unbuilt=failures[0])
    report.sensitive = _notices_its_mask(model, expected)

    switched = functools.cache(lambda: _with_attune(kind, model))
    with in_float16(report):
        for case, exact in expected.items():
            try:
                report.errors[case] = worst_error(_seeded(CASES[case][1], switched()), exact)
            except Exception as error:
                (report.refusals if "attune" in str(error) else report.crashes)[case] = _message(error)
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="by default, every type that takes tokens")
    kinds = parser.parse_args().types or filter(takes_tokens, all_types())
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_default_device("cuda" if torch.cuda.is_available() else None)
    attune.configure(simulator="mi355x")

    verdicts, cases, insensitive = collections.Counter(), collections.Counter(), []
    for kind in kinds:
        report = compare(kind)
        verdicts[report.verdict] += 1
        cases.update(report.errors.keys())
        if report.calls and report.errors and not report.sensitive:
            insensitive.append(kind)
        refused = f"{list(report.refusals)} " if report.errors else ""
        refusals = report.refusals and refused + "; ".join(sorted(set(report.refusals.values())))
        detail = report.unbuilt or report.faults or refusals or f"{max(report.errors.values()):.1e}"
        print(f"{kind}: {report.verdict}: {detail}", flush=True)
    print(
        f"\nTransformers {transformers.__version__}: {dict(verdicts)}\nTypes compared, by case: {dict(cases)}"
    )
    print(f"Types that call attune, and whose padding mask makes too little difference: {insensitive}")
    return "WRONG" in verdicts


if __name__ == "__main__":
    sys.exit(main())
