"""attune.flex_attention against float64, and against PyTorch's own.

Every function costs kernels, so the simulator takes a sample, unless ATTUNE_TEST_FUNCTIONS is `all`.
"""

import functools
import inspect
import os

import known_functions
import pytest
import torch
from random_functions import modified_scores, random_functions
from reference import (
    BACKEND,
    HAS_GPU,
    assert_right,
    assert_right_gradients,
    assert_same_bits,
    ints,
    paginate,
    randn,
    require_gpu,
)
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

import attune

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

BATCH, HEADS, TOKENS = 2, 2, 150
CHIPS = ["mi300x"] if HAS_GPU else ["mi300x", "mi355x"]
TAKES_ALL = HAS_GPU or os.environ.get("ATTUNE_TEST_FUNCTIONS") == "all"


def on_chips(name, every, sample):
    """The sample's cases take the chips in turn."""
    cases = [(case, CHIPS[-1 - place % len(CHIPS)]) for place, case in enumerate(sample)]
    if TAKES_ALL:
        cases = [(case, chip) for case in every for chip in CHIPS]
    return pytest.mark.parametrize((name, "device"), cases, indirect=["device"])


def inputs(queries=TOKENS, keys=TOKENS, heads_kv=HEADS, batch_kv=BATCH):
    return randn(BATCH, HEADS, queries, 64), *randn(2, batch_kv, heads_kv, keys, 64)


def exact(q, k, v, score_mod=None, mask_mod=None, scale=1 / 8):
    """The output, the LSE and each query's largest score."""
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = modified_scores(q.double() @ k.mT * scale, score_mod, mask_mod)
    is_empty = scores.isneginf().all(3, keepdim=True)
    safe = scores.masked_fill(is_empty, 0)
    lse = safe.logsumexp(3).masked_fill(is_empty[..., 0], -torch.inf)
    return (safe.softmax(3) * ~is_empty) @ v, lse, scores.amax(3)


def block_mask_of(mask_mod, queries=TOKENS, keys=TOKENS, size=64):
    return create_block_mask(mask_mod, BATCH, HEADS, queries, keys, torch.get_default_device(), size)


def assert_both_passes_right(qkv, score_mod, mask_mod, /, **options):
    ours = functools.partial(attune.flex_attention, score_mod=score_mod, return_lse=True, **options)
    reference = functools.partial(exact, score_mod=score_mod, mask_mod=mask_mod)
    out, lse = ours(*qkv)
    assert_right(out, lse, reference(*qkv))
    assert_right_gradients(ours, reference, qkv, torch.randn_like(out))
    return out, lse


@on_chips("variant", known_functions.VARIANTS, [known_functions.documents, known_functions.t5_table])
def test_well_known_variants(variant, device, poisoned, fresh_compiler, monkeypatch):
    score_mod, mask_mod = variant(BATCH, HEADS, TOKENS)
    qkv, options = (
        inputs(heads_kv=1),
        {"block_mask": mask_mod and block_mask_of(mask_mod), "enable_gqa": True},
    )
    out, lse = assert_both_passes_right(qkv, score_mod, mask_mod, **options)
    monkeypatch.undo()  # FlexAttention makes leaves with `new_empty`, which cannot be poisoned.

    def theirs(*qkv):
        out, aux = flex_attention(*qkv, score_mod, return_aux=AuxRequest(lse=True), **options)
        return out, aux.lse

    assert_right(out, lse, theirs(*(x.double() for x in qkv)))
    if HAS_GPU:  # PyTorch's has no backward pass on a CPU.
        ours = functools.partial(attune.flex_attention, score_mod=score_mod, **options)
        assert_right_gradients(ours, theirs, qkv, torch.randn_like(out))


@on_chips("seed", range(12), [0])
def test_random_functions(seed, device, poisoned):
    score_mod, mask_mod, source = random_functions(seed, HEADS)
    print(source)
    mask = {"block_mask": block_mask_of(mask_mod, 70, 100, 32)} if seed % 2 else {"mask_mod": mask_mod}
    assert_both_passes_right(inputs(70, 100), score_mod, mask_mod, **mask)


def test_the_signature_begins_as_pytorchs_does():
    ours, theirs = (
        [(one.name, one.kind, one.default) for one in inspect.signature(function).parameters.values()]
        for function in (attune.flex_attention, flex_attention)
    )
    assert ours[: len(theirs)] == theirs


# The tests below share the kernels of `documents`.
def documents(tokens=TOKENS):
    mask_mod = known_functions.documents(BATCH, HEADS, tokens)[1]
    return mask_mod, block_mask_of(mask_mod, tokens, tokens)


def test_other_lengths_and_captured_values_compile_nothing(monkeypatch):
    attune.flex_attention(*inputs(), block_mask=documents()[1])
    monkeypatch.setattr("attune._plans.load_generated", None)
    (mask_mod, block_mask), qkv = documents(65), inputs(65, 65)
    out = attune.flex_attention(*qkv, None, block_mask, 0.2, kernel_options={"BLOCK_M": 64})
    assert_right(out, None, exact(*qkv, None, mask_mod, 0.2))


def test_one_row_of_keys_serves_the_batch():
    mask_mod, block_mask = documents()
    assert_both_passes_right(inputs(batch_kv=1), None, mask_mod, block_mask=block_mask)


@pytest.mark.parametrize("learns", [False, True])
def test_the_result_lies_as_the_query_does(learns):
    (q, k, v), block_mask = inputs(), documents()[1]
    queries = [x.requires_grad_(learns) for x in (q, q.transpose(1, 2).contiguous().transpose(1, 2))]
    results = [attune.flex_attention(query, k, v, block_mask=block_mask) for query in queries]
    assert [out.stride() for out in results] == [query.stride() for query in queries]
    assert_same_bits(*results)


def test_autocast_gives_the_kernels_their_type():
    qkv, block_mask = inputs(), documents()[1]
    with torch.autocast(qkv[0].device.type, torch.bfloat16):
        out = attune.flex_attention(*(x.float() for x in qkv), block_mask=block_mask)
    assert_same_bits(out, attune.flex_attention(*qkv, block_mask=block_mask))


def test_the_blocks_decide_where_the_function_disagrees():
    """Every row of blocks sees all of block 2, and block 0 through the function."""
    mask_mod, qkv, counts = documents()[0], inputs(), ints([1, 1, 1])
    lists = counts, ints([[0, 1, 2]] * 3), counts, ints([[2, 1, 0]] * 3)
    block_mask = BlockMask.from_kv_blocks(*lists, 64, mask_mod, (TOKENS, TOKENS))
    expected = exact(*qkv, None, lambda b, h, q, k: (k >= 128) | ((k < 64) & mask_mod(b, h, q, k)))
    assert_right(*attune.flex_attention(*qkv, block_mask=block_mask, return_lse=True), expected)


def test_a_compiled_caller_gets_the_same_bits(fresh_compiler):
    def layer(q, k, v, block_mask):
        return attune.flex_attention(q * 2, k, v, block_mask=block_mask) * 2

    qkv = inputs()
    compiled = torch.compile(layer, backend=BACKEND), torch.compile(attune.flex_attention, backend=BACKEND)
    for _, block_mask in (documents(), documents()):
        expected = layer(*qkv, block_mask)
        assert_same_bits(compiled[0](*qkv, block_mask), expected)
        assert_same_bits(compiled[1](qkv[0] * 2, *qkv[1:], block_mask=block_mask) * 2, expected)


def test_a_captured_graph_follows_the_block_mask_and_the_tensors():
    require_gpu()
    ids = torch.zeros(TOKENS, dtype=torch.int32)
    qkv, graph, mask_mod = inputs(), torch.cuda.CUDAGraph(), lambda b, h, q, k: ids[q] == ids[k]
    block_mask = block_mask_of(mask_mod)
    attune.flex_attention(*qkv, block_mask=block_mask)
    with torch.cuda.graph(graph):
        out = attune.flex_attention(*qkv, block_mask=block_mask)
    ids[70:] = 1
    for old, new in zip(block_mask.as_tuple()[2:6], block_mask_of(mask_mod).as_tuple()[2:6], strict=True):
        old.copy_(new)
    graph.replay()
    assert_right(out, None, exact(*qkv, None, mask_mod))


@pytest.mark.skipif(not TAKES_ALL, reason="each needs kernels of its own")
class TestWithOtherKernels:
    @pytest.mark.parametrize("learns", [False, True])
    def test_the_largest_scores(self, learns):
        (mask_mod, block_mask), qkv = documents(), [x.requires_grad_(learns) for x in inputs()]
        out, aux = attune.flex_attention(*qkv, block_mask=block_mask, return_aux=AuxRequest(max_scores=True))
        expected = exact(*qkv, None, mask_mod)
        assert (aux.lse, out.requires_grad) == (None, learns)
        assert_right(out, aux.max_scores, (expected[0], expected[2]))

    def test_blocks_of_any_size(self):
        mask_mod = documents()[0]
        assert_both_passes_right(inputs(), None, mask_mod, block_mask=block_mask_of(mask_mod, size=(16, 50)))

    def test_a_bare_causal_mask_counts_from_the_top_left(self):
        assert_both_passes_right(
            inputs(70, 100), None, known_functions.causal_mask, mask_mod=known_functions.causal_mask
        )

    def test_invariant_decode_has_the_bits_of_prefill(self):
        def attend(q, offset):
            return attune.flex_attention(
                q,
                k,
                v,
                lambda score, b, h, q, k: score + (k - q - offset) / 16,
                mask_mod=lambda b, h, q, k: (q + offset >= k) & (k % 3 != 1),
                numerics="invariant",
            )

        q, k, v = inputs()
        assert_same_bits(attend(q[:, :, 140:141], 140), attend(q, 0)[:, :, 140:141])

    def test_traced_functions_on_pages(self):
        score_mod, mask_mod = known_functions.forgetting(BATCH, HEADS, TOKENS)
        q, k, v = (x.transpose(1, 2) for x in inputs())
        *pools, table = paginate(k, v, 16, 10)
        options = attune.trace(score_mod, block_mask=block_mask_of(mask_mod))
        out = attune.attention(q, *pools, block_table=table, seqlens_k=ints([TOKENS] * BATCH), **options)
        expected = exact(*(x.transpose(1, 2) for x in (q, k, v)), score_mod, mask_mod)
        assert_right(out.transpose(1, 2), None, expected)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda: {"query": randn(2, 150, 64)}, r"must be \[batch, heads, tokens, dim\]"),
        (lambda: {"query": randn(2, 4, 150, 64)}, "needs enable_gqa=True"),
        (lambda: {"block_mask": documents(100)[1]}, "is for 100 queries and 100 keys, and the call has 150"),
        (lambda: dict(zip(("mask_mod", "block_mask"), documents(), strict=True)), "not both"),
        (lambda: {"return_lse": True, "return_aux": AuxRequest()}, "not both"),
        (lambda: {"key": randn(3, HEADS, TOKENS, 64)}, "a batch of 1, or the query's 2"),
        (lambda: {"numerics": "exact"}, "numerics must be"),
    ],
)
def test_bad_calls_are_refused(changes, words):
    with pytest.raises(ValueError, match=f"attune: .*{words}"):
        attune.flex_attention(**dict(zip(("query", "key", "value"), inputs(), strict=True)) | changes())
