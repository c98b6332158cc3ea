"""From Python functions to text, and from BlockMasks to block maps, with no kernel."""

import ast
import math
import operator

import known_functions
import numpy
import pytest
import torch
from random_functions import modified_scores, random_functions
from torch.nn.attention.flex_attention import BlockMask, and_masks, create_block_mask, noop_mask, or_masks

import attune

OPERATORS = {
    **dict(Add=operator.add, Sub=operator.sub, Mult=operator.mul, Div=operator.truediv, Pow=operator.pow),
    **dict(FloorDiv=operator.floordiv, Mod=operator.mod, LShift=operator.lshift, RShift=operator.rshift),
    **dict(BitAnd=operator.and_, BitOr=operator.or_, BitXor=operator.xor, Invert=operator.invert),
    **dict(Lt=operator.lt, LtE=operator.le, Gt=operator.gt, GtE=operator.ge, Eq=operator.eq),
    **dict(NotEq=operator.ne, USub=operator.neg, Not=torch.logical_not),
    **dict(And=torch.logical_and, Or=torch.logical_or),
}
CALLS = {
    **{name: getattr(torch, name) for name in "abs floor sqrt exp exp2 log log2 tanh where".split()},  # noqa: SIM905
    **dict(int=torch.Tensor.long, float=torch.Tensor.double, bool=torch.Tensor.bool),
    **dict(min=torch.minimum, max=torch.maximum, softcap=lambda x, cap: cap * torch.tanh(x / cap)),
}


def value_of(node, names):
    """The text is Python's syntax, so this reads it with Python's parser, and computes on whole grids."""

    def apply(op, *operands):
        values = [value_of(one, names) if isinstance(one, ast.AST) else one for one in operands]
        if isinstance(op, ast.Add | ast.Sub | ast.Mult):
            values = [value.long() if value.dtype == torch.bool else value for value in values]
        return OPERATORS[type(op).__name__](*values)

    match node:
        case ast.Constant(number):
            return torch.tensor(number)
        case ast.Name(name):
            return names[name]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(op, left, right)
        case ast.UnaryOp(op, operand):
            return apply(op, operand)
        case ast.BoolOp(op, [first, *others]):
            return apply(op, first, others[0] if len(others) == 1 else ast.BoolOp(op, others))
        case ast.Call(ast.Name(name), arguments):
            return CALLS[name](*(value_of(argument, names) for argument in arguments))
        case ast.Subscript(ast.Name(name), key):
            indices = key.elts if isinstance(key, ast.Tuple) else [key]
            tensor, indices = names[name[:2]], [value_of(index, names) for index in indices]
            held = [
                index.long().clamp(-size, size - 1) for index, size in zip(indices, tensor.shape, strict=True)
            ]
            loaded = tensor[tuple(held)]
            return loaded.double() if loaded.is_floating_point() else loaded
    raise AssertionError(ast.dump(node))


def scores_by_text(scores, options):
    names = {"score": scores, "true": torch.tensor(True), "false": torch.tensor(False)}
    names["inf"] = torch.tensor(math.inf)
    names |= zip("bhqk", torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij"), strict=True)
    for letter, option in (("t", "captured"), ("f", "floats"), ("i", "ints")):
        names |= {f"{letter}{place}": torch.as_tensor(x) for place, x in enumerate(options.get(option, ()))}
    results = []
    for text in (options.get("score_mod", "score"), options.get("mask_mod", "true")):
        *definitions, last = ast.parse(text.replace("[]", "[()]")).body
        for definition in definitions:
            names[definition.targets[0].id] = value_of(definition.value, names)
        results.append(value_of(last.value, names))
    score, kept = results
    if "block_map" in options:
        states = options["block_map"].expand(*scores.shape[:2], -1, -1)
        queries, keys = options["block_size"]
        states = states[names["b"], names["h"], names["q"] // queries, names["k"] // keys]
        kept = (states == 2) | ((states == 1) & kept)
    return torch.where(kept, score.double(), -math.inf).expand_as(scores)


def assert_traced_right(score_mod, mask_mod, note="", tokens=(12, 14)):
    scores, options = torch.randn(2, 3, *tokens, dtype=torch.float64), attune.trace(score_mod, mask_mod)
    expected = modified_scores(scores, score_mod, mask_mod)
    found = scores_by_text(scores, options)
    assert torch.allclose(found, expected, atol=1e-3, rtol=1e-3), (note, options)
    return options


def test_random_functions_mean_what_pytorch_computes():
    for seed in range(150):
        assert_traced_right(*random_functions(seed, heads=3))


@pytest.mark.parametrize("variant", known_functions.VARIANTS)
def test_well_known_variants_mean_what_pytorch_computes(variant):
    assert_traced_right(*variant(2, 3, 120), tokens=(120, 120))


def test_the_text_is_what_a_person_would_write():
    slopes, ids, cap = torch.rand(3), torch.zeros(2, 14, dtype=torch.int64), 30
    options = assert_traced_right(
        lambda score, b, h, q, k: cap * torch.tanh(score / cap) - slopes[h] * (q - k),
        and_masks(lambda b, h, q, k: q - k < 128, or_masks(lambda b, h, q, k: ids[b][q] == ids[b, k])),
    )
    assert options.pop("captured") == [slopes, ids]
    assert options == {
        "score_mod": "softcap(score, f0) - t0_f32[h] * (q - k)",
        "mask_mod": "q - k < 128 and t1_i64[b, q] == t1_i64[b, k]",
        "floats": [30.0],
    }


def test_functions_that_change_nothing_are_left_out():
    unused = torch.rand(3)
    assert attune.trace(lambda score, b, h, q, k: (unused[h], score)[1], noop_mask) == {}


def test_a_captured_number_is_never_in_the_text():
    def texts(offset, width, factor, flag):
        options = attune.trace(
            lambda score, b, h, q, k: torch.where(q > 1, score * factor, 0.5),
            lambda b, h, q, k: (1 + (q + offset) >= 0) & ((k - 1).clamp(0, max=2) < width) | flag,
        )
        assert (options["ints"], options["floats"]) == ([offset, width, flag], [factor])
        return options["score_mod"], options["mask_mod"]

    # Some equal the literals, and some each other.
    assert {texts(*values) for values in [(7, 9, 3.0, True), (0, 0, 0.5, False), (1, 2, 1, True)]} == {
        ("where(q > 1, score * f0, 0.5)", "1 + (q + i0) >= 0 and min(max(k - 1, 0), 2) < i1 or bool(i2)")
    }


def test_a_captured_number_that_equals_a_local_one_is_still_an_argument():
    def text(offset):
        def mask_mod(b, h, q, k):
            window = 128
            grid = (8, 8)
            return (q + offset - k < window) & (k >= grid[0])

        return attune.trace(mask_mod=mask_mod)["mask_mod"]

    assert {text(offset) for offset in (127, 128, numpy.int64(8))} == {"q + i0 - k < 128 and k >= i1"}


def test_views_of_the_same_elements_are_one_captured_tensor():
    start, ids = torch.tensor([5]), torch.randint(3, (2, 14))
    options = assert_traced_right(
        lambda s, b, h, q, k: s + sum(q - start for _ in range(9)),
        lambda b, h, q, k: ids[0][q] == ids[1][k] * ids[0][k],
    )
    assert len(options["captured"]) == 3


def test_pythons_types_convert():
    keep = torch.randint(2, (14,))
    assert_traced_right(
        lambda s, b, h, q, k: torch.ops.aten.where(~keep[k].to(bool), -2.0, s) + (q > k).to(dtype=float),
        lambda b, h, q, k: (q / 4).to(int) == (k / 4).to(int),
    )


@pytest.mark.parametrize(
    "function", [torch.sigmoid, torch.nn.functional.logsigmoid, torch.expm1, lambda x: x.abs().log1p()]
)
def test_small_results_keep_their_precision_and_their_slope(function):
    sizes = torch.cat([torch.zeros(1), torch.logspace(-9, 1.7, 200)])
    x = torch.cat([-sizes, sizes]).view(1, 1, 1, -1).requires_grad_()
    found = scores_by_text(x, attune.trace(lambda s, b, h, q, k: function(s)))
    expected = function(x.double())
    assert torch.allclose(found, expected, rtol=2e-5, atol=0)
    slopes = [torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)]
    assert torch.allclose(*slopes, rtol=1e-4, atol=1e-7)


def test_numbers_past_the_eighth_become_constants():
    def hides(keys):
        return and_masks(*[lambda b, h, q, k, key=key: k != key for key in keys])

    options = assert_traced_right(None, hides([3] * 5 + list(range(9))))
    assert options["ints"] == [3, 0, 1, 2, 4, 5, 6, 7]
    assert options["mask_mod"].endswith("k != 8")


def test_other_ways_to_write_a_function():
    places, bounds, one = torch.randint(0, 5, (14, 2)), torch.tensor([[0, 2], [1, 4], [3, 3]]), torch.ones(1)

    def mask_mod(b, h, q, k):
        (low, high), other = bounds[h], places[..., 1][k]
        near = torch.tensor(True, device=q.device)
        return near & (low <= other) & (other <= high) & (numpy.int64(1) <= places.to(q.device)[q, 0])

    def score_mod(score, b, h, q, k):
        score += torch.zeros_like(score) + score.new_full((), 2.5) * one[0]
        return score.masked_fill(q == k, torch.finfo(torch.float64).min * 2).to(torch.float64) + 1e-60

    assert_traced_right(score_mod, mask_mod)
    assert_traced_right(lambda score, b, h, q, k: q - k, lambda b, h, q, k: q.new_zeros((), dtype=torch.bool))


def test_a_long_chain_stays_within_the_nesting():
    def score_mod(score, b, h, q, k):
        for _ in range(50):
            score = torch.tanh(score + 1)
        return score

    parts = assert_traced_right(score_mod, None)["score_mod"].split(";")
    assert max(part.count("(") for part in parts) <= 16


TABLE, LEARNED = torch.zeros(4, 4), torch.zeros(4, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda s, b, h, q, k: torch.sin(s), NotImplementedError, "torch.sin"),
        (lambda s, b, h, q, k: s.erf(), NotImplementedError, "Tensor.erf"),
        (lambda s, b, h, q, k: s.add_(1), NotImplementedError, "Tensor.add_"),
        (lambda s, b, h, q, k: s if q > k else 0, NotImplementedError, "Python's `if`"),
        (lambda s, b, h, q, k: s + min(q, 4), NotImplementedError, "torch.minimum"),
        (lambda s, b, h, q, k: s + [1, 2][h], NotImplementedError, "as a Python number"),
        (lambda s, b, h, q, k: math.exp(s), NotImplementedError, "as a Python number"),
        (lambda s, b, h, q, k: s + LEARNED[h], NotImplementedError, "`LEARNED`, which requires a gradient"),
        (lambda s, b, h, q, k: s + TABLE[h], NotImplementedError, "a whole axis of the tensor `TABLE`"),
        (lambda s, b, h, q, k: s * (TABLE[h] == 0), NotImplementedError, "a whole axis"),
        (lambda s, b, h, q, k: s + TABLE[h].sum(), NotImplementedError, "Tensor.sum"),
        (lambda s, b, h, q, k: s + TABLE, NotImplementedError, "all of the tensor `TABLE`"),
        (lambda s, b, h, q, k: TABLE[h, q > k], NotImplementedError, "not an integer"),
        (lambda s, b, h, q, k: TABLE[h, 4], IndexError, "index 4 is outside"),
        (lambda s, b, h, q, k: TABLE[h][q, k], IndexError, "too many indices"),
        (lambda s, b, h, q, k: q % 2**40, NotImplementedError, "32 bits"),
        (lambda s, b, h, q, k: q.to(torch.uint8), NotImplementedError, "torch.uint8"),
        (lambda s, b, h, q, k: s.type("torch.LongTensor"), NotImplementedError, "to torch.LongTensor"),
        (lambda s, b, h, q, k: torch.round(s, decimals=1), NotImplementedError, "`round` .* 'decimals'"),
        (lambda s, b, h, q, k: s[None], NotImplementedError, "a subscript on a score"),
        (lambda s, b, h, q, k: s**q, NotImplementedError, "varying exponent"),
        (lambda s, b, h, q, k: s * math.nan, NotImplementedError, "NaN"),
        (lambda s, b, h, q, k: s & 1, TypeError, "cannot take a float"),
        (lambda s, b, h, q, k: None, TypeError, "not NoneType"),
        (
            lambda s, b, h, q, k: sum(torch.ones(4)[h] for _ in range(9)),
            NotImplementedError,
            "than 8 captured",
        ),
        (lambda s, b, h, q, k: sum(s for _ in range(10**9)), NotImplementedError, "than 256 operations"),
    ],
)
def test_what_is_refused_is_named(function, error, words):
    with pytest.raises(error, match=words):
        attune.trace(function)


def test_a_mask_must_be_a_bool():
    with pytest.raises(TypeError, match="mask_mod must give a bool"):
        attune.trace(mask_mod=lambda b, h, q, k: q - k)


def test_a_parameter_may_be_read_without_gradients():
    with torch.no_grad():
        (captured,) = attune.trace(lambda score, b, h, q, k: score + LEARNED[h])["captured"]
    assert captured.data_ptr() == LEARNED.data_ptr()
    assert not captured.requires_grad


def random_block_mask(size, queries, keys):
    """Its lists disagree with its function, and hold nonsense past their counts. Gives its meaning too."""
    states = torch.randint(3, (1, 3, -(-queries // size[0]), -(-keys // size[1])))
    lists = []
    for state in (1, 2):
        counts, indices = (states == state).sum(3), (states != state).int().argsort(stable=True)
        spare = torch.arange(states.shape[3]) >= counts[..., None]
        lists += [counts.int(), indices.where(~spare, torch.randint_like(indices, -5, 50)).int()]

    def meaning(b, h, q, k):
        state = states[0, h, q // size[0], k // size[1]]
        return (state == 2) | ((state == 1) & (k % 3 == 0))

    mask = BlockMask.from_kv_blocks(*lists, size, lambda b, h, q, k: k % 3 == 0, (queries, keys), False)
    return mask, meaning


def assert_means(block_mask, mask_mod):
    scores, options = torch.zeros(2, 3, *block_mask.seq_lengths), attune.trace(block_mask=block_mask)
    assert torch.equal(scores_by_text(scores, options), modified_scores(scores, None, mask_mod))
    return options


@pytest.mark.parametrize(
    ("size", "ours"),
    [
        ((32, 64), (32, 64)),
        ((96, 192), (32, 64)),
        ((16, 100), (32, 32)),
        ((1, 33), (32, 32)),
        ((2**30, 64), (2**20, 64)),
    ],
)
def test_a_block_mask_keeps_its_meaning_at_any_block_size(size, ours):
    options = assert_means(*random_block_mask(size, 130, 250))
    assert options["block_size"] == ours
    assert ("captured" in options) == any(side % 32 for side in size)


def test_blocks_of_an_odd_size_are_still_skipped():
    block_mask = create_block_mask(known_functions.causal_mask, 1, 1, 96, 96, torch.get_default_device(), 16)
    assert attune.trace(block_mask=block_mask)["block_map"].tolist() == [[[[1, 0, 0], [2, 1, 0], [2, 2, 1]]]]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_block_map_is_kept_until_its_lists_change(mode):
    with mode():
        (block_mask, _), (other, meaning) = (random_block_mask((32, 32), 100, 100) for _ in range(2))
        first, second = (attune.trace(block_mask=block_mask)["block_map"] for _ in range(2))
        assert (first is second) == (mode is torch.no_grad)
        for old, new in zip(block_mask.as_tuple()[2:6], other.as_tuple()[2:6], strict=True):
            old.copy_(new)
        assert_means(block_mask, meaning)
        block_mask.mask_mod, block_mask.full_kv_num_blocks = noop_mask, None
        block_mask.kv_num_blocks = torch.zeros_like(block_mask.kv_num_blocks)
        assert_means(block_mask, lambda b, h, q, k: q < 0)
