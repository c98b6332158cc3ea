"""Chunks, packed positions and image spans, as mask functions with block maps."""

import subprocess
from functools import partial

import pytest
import torch
from reference import forget_packs, randn
from test_packs import COMMAND, needs_command
from test_tracing import scores_by_text
from test_transformers import assert_as_close_as_pytorch, packed, small_model
from test_transformers_training import parameter_gradients
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, detach_variable
from transformers import LlamaForCausalLM, masking_utils

import attune
from attune.integrations.transformers import _functions
from attune.integrations.transformers._attention import attend


@pytest.fixture
def calls(monkeypatch):
    """The options of each call of attune."""
    calls, attention = [], attune.attention
    monkeypatch.setattr(
        "attune.integrations.transformers._attention.attention",
        lambda *qkv, **options: calls.append(options) or attention(*qkv, **options),
    )
    return calls


def left_padding(tokens):
    return torch.arange(tokens) >= torch.tensor([[0], [tokens // 7]])


def image_spans(tokens):
    ids = torch.full((2, tokens), -1)
    ids[0, 10 : tokens // 2], ids[1, tokens // 3 : tokens - 5] = 0, 1
    return ids


def mask_of(kind, tokens, implementation="attune"):
    config = LlamaForCausalLM.config_class(attention_chunk_size=260, attn_implementation=implementation)
    given = config, torch.zeros(2, tokens, 1)
    if kind == "chunks":
        return masking_utils.create_chunked_causal_mask(*given, left_padding(tokens), None)
    if kind == "positions":
        return masking_utils.create_causal_mask(*given, None, None, packed(7, tokens - 107, 100)[1])
    spans = masking_utils.and_masks(
        lambda b, h, q, k: ids[b, q] == ids[b, k], lambda b, h, q, k: ids[b, q] >= 0
    )
    ids = image_spans(tokens)
    return masking_utils.create_causal_mask(*given, left_padding(tokens), None, or_mask_function=spans)


def seen_by(options, shape):
    return scores_by_text(torch.zeros(shape), options | {"block_size": (128, 128)}) == 0


KINDS = pytest.mark.parametrize("kind", ["chunks", "positions", "images"])


@KINDS
def test_the_function_and_its_blocks_are_sdpas_mask(kind, monkeypatch):
    monkeypatch.setattr(_functions, "_SLAB_ELEMENTS", 2 * 256 * 600)
    mask, expected = mask_of(kind, 600), mask_of(kind, 600, "sdpa")
    assert torch.equal(seen_by(mask.attune_options, mask.shape), expected)
    assert mask.attune_options["block_map"].unique().tolist() == [0, 1, 2]
    assert mask.attune_options["mask_mod"] == mask_of(kind, 200).attune_options["mask_mod"]
    assert detach_variable((mask.to(expected.device).contiguous(),))[0].attune_dense is None
    assert torch.equal(mask, expected)


class LargestStorage(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **kwargs or {})
        tensors = [one for one in tree_leaves(results) if isinstance(one, torch.Tensor)]
        self.size = max([self.size, *(tensor.untyped_storage().nbytes() for tensor in tensors)])
        return results


@KINDS
def test_nothing_has_the_size_of_the_dense_mask(kind, monkeypatch):
    monkeypatch.setattr(_functions, "_SLAB_ELEMENTS", 1)
    with LargestStorage() as largest:
        mask = mask_of(kind, 2048)
    assert 0 < largest.size <= mask.numel() // 16


def test_lengths_join_the_function_and_its_blocks():
    mask, ids = (
        mask_of("images", 600),
        torch.bucketize(torch.arange(600), torch.tensor([300])).int().expand(2, -1),
    )
    for options in ({**mask.attune_options}, {"key_mask": left_padding(600)}):
        earlier = mask if "mask_mod" in options else left_padding(600)[:, None, None]
        _functions.keep_apart(options, ids, ids)
        assert options.get("key_mask") is None
        assert options["block_map"].unique().tolist() == [0, 1, 2]
        assert torch.equal(
            seen_by(options, mask.shape), earlier & (ids[:, None, :, None] == ids[:, None, None])
        )


def test_a_mask_that_the_model_writes_to_is_dense_from_then_on():
    mask, q = mask_of("chunks", 20), torch.zeros(2, 20, 1, 64)
    assert mask[0].any()
    assert _functions.function_options(mask, q, q) == mask.attune_options
    mask[0, 0, 5] = False
    assert _functions.function_options(mask, q, q) is None
    assert not mask[0, 0, 5].any()


def test_a_new_tensor_from_the_mask_has_its_elements():
    mask, expected = mask_of("chunks", 20), mask_of("chunks", 20, "sdpa")
    assert torch.equal(torch.as_tensor(mask, dtype=torch.float32), expected.float())


@pytest.mark.parametrize("pinned", [False, True])
def test_a_checkpointed_layer_may_offload_its_mask(pinned):
    def layer(x, mask):
        return attend(None, x, x, x, mask)[0]

    x = randn(2, 1, 20, 64).requires_grad_()
    (expected,) = torch.autograd.grad(layer(x, mask_of("chunks", 20, "sdpa")).sum(), x)
    mask = mask_of("chunks", 20)
    with torch.autograd.graph.save_on_cpu(pinned), torch.device("cpu"):
        out = checkpoint(layer, x, mask, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], expected)


@needs_command
def test_a_pack_with_only_the_dense_bias_still_serves(tmp_path, monkeypatch):
    def attend_with(implementation):
        return attend(None, x, x, x, mask_of("chunks", 20, implementation))[0]

    x, pack = randn(2, 1, 20, 64), tmp_path / "bias.pack"
    forget_packs(monkeypatch)
    with attune.configure(pack=[], generate=False):
        with pytest.raises(attune.NoKernelError, match="mask_mod="):
            attend_with("attune")
        with pytest.raises(attune.NoKernelError, match="bias=") as error:
            attend_with("sdpa")
        subprocess.run([COMMAND, *str(error.value).split("`")[1].split()[1:-1], pack], check=True)
        attune.configure(pack=pack)
        assert torch.equal(attend_with("attune"), attend_with("sdpa"))


def test_a_function_that_cannot_be_traced_gives_a_dense_mask():
    config = LlamaForCausalLM.config_class(attn_implementation="attune")
    mask = masking_utils.create_causal_mask(
        config, torch.zeros(1, 3, 1), None, None, and_mask_function=lambda b, h, q, k: k.cos() > 0
    )
    assert type(mask) is torch.Tensor
    assert mask.int().tolist() == [[[[1, 0, 0], [1, 1, 0], [1, 1, 0]]]]


def test_chunks_train_with_no_bias(calls):
    tokens, mask = torch.randint(1, 100, (2, 140)), left_padding(140)
    assert_as_close_as_pytorch(
        small_model("llama4_text"),
        lambda model: parameter_gradients(model, mask, input_ids=tokens, attention_mask=mask),
    )
    assert calls
    assert all("block_map" in options and "bias" not in options for options in calls)


def test_a_compiled_layer_takes_the_function(calls, fresh_compiler):
    (tokens, positions), model = packed(10, 14), small_model("llama", "attune")
    with torch.no_grad(), torch.device(tokens.device):
        expected = model(tokens, position_ids=positions, use_cache=False).logits
        for layer in model.model.layers:
            layer.compile(backend="aot_eager", fullgraph=True)
        assert torch.equal(model(tokens, position_ids=positions, use_cache=False).logits, expected)
    assert ["block_map" in options for options in calls] == [True] * 4


def test_a_compiled_layer_may_read_the_mask(fresh_compiler):
    mask = mask_of("chunks", 20)
    read = torch.compile(lambda mask: mask[:, :, : mask.shape[2] // 2] & True, backend="aot_eager")
    assert torch.equal(read(mask), mask_of("chunks", 20, "sdpa")[:, :, :10])


def test_a_compiled_packed_mask_has_overlays_by_position_and_spans_by_index(fresh_compiler):
    def make(implementation):
        config = LlamaForCausalLM.config_class(attn_implementation=implementation)
        return lambda: masking_utils.create_causal_mask(
            config, embeds, None, None, positions, lambda b, h, q, k: k < 2, block_sequence_ids=spans
        )

    positions, spans = packed(4, 7)[1], torch.tensor([[-1] * 8 + [0, 0, -1]])
    embeds = torch.zeros(1, 11, 1)
    assert torch.equal(torch.compile(make("attune"), backend="eager", fullgraph=True)(), make("sdpa")())


@needs_command
@pytest.mark.parametrize(("problem", "is_dense"), [("bias=16-bit", True), ("mask_mod=k%2==0", False)])
def test_a_compiled_packed_mask_is_dense_if_no_function_can_be_had(
    problem, is_dense, tmp_path, fresh_compiler
):
    config, pack = LlamaForCausalLM.config_class(attn_implementation="attune"), tmp_path / "one.pack"
    embeds, positions = torch.zeros(1, 11, 1), packed(4, 7)[1]

    def gives_tensor():
        return isinstance(
            masking_utils.create_causal_mask(config, embeds, None, None, positions), torch.Tensor
        )

    subprocess.run(
        [COMMAND, "pack", "--arch=gfx950", f"--problem=head_dim=64,{problem}", "-o", pack], check=True
    )
    with attune.configure(pack=pack, generate=False):
        assert torch.compile(gives_tensor, backend="eager", fullgraph=True)() == is_dense


@pytest.mark.parametrize("overlay", [False, True])
def test_a_compiled_model_keeps_packed_positions_apart(overlay, calls, fresh_compiler, monkeypatch):
    if overlay:
        create = partial(masking_utils.create_causal_mask, or_mask_function=lambda b, h, q, k: k < 6)
        monkeypatch.setattr("transformers.models.llama.modeling_llama.create_causal_mask", create)
    tokens, positions = packed(10, 14)

    def run(model):
        if model.config._attn_implementation == "attune":
            model = torch.compile(model, backend="aot_eager", fullgraph=True)
        with torch.no_grad(), torch.device(tokens.device):
            return model(tokens, position_ids=positions, use_cache=False).logits

    assert_as_close_as_pytorch(small_model("llama"), run)
    assert [("block_map" in options, "bias" in options) for options in calls] == [(not overlay, overlay)] * 2
