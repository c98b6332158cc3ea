"""The back end's class against float64, for what a whole engine on a CPU does not reach."""

import math
from types import SimpleNamespace

import pytest
import torch
from reference import HAS_GPU, assert_right
from rig import DEVICE, FP8, HEADS, LATENT, Block, Graph, Rig, make_runner
from sglang.srt.layers.dcp.metadata import DecodeContextParallelMetadata
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_context, get_parallel

import attune
from attune.integrations.sglang import create_backend
from attune.integrations.sglang._drafts import DraftSteps

DECODE, EXTEND, VERIFY = ForwardMode.DECODE, ForwardMode.EXTEND, ForwardMode.TARGET_VERIFY
PROMPTS = [(3, 0, 21), (1, 0, 2), (5, 0, 40)]


@pytest.fixture(autouse=True)
def settings():
    """Publishes SGLang's default settings. Call the result to change some."""
    torch.manual_seed(0)
    one_rank = get_parallel().override(attn_tp_rank=0, attn_dcp_size=1, attn_dcp_rank=0, attn_cp_size=1)
    with (
        get_context().override_server_args(),
        one_rank,
        torch.device(DEVICE),
        attune.configure(invariant=False),
    ):
        yield lambda **fields: get_context().override("test", **fields)


def window_and_full():
    return [Block(0, has_sinks=True, sliding_window_size=7), Block(1)]


def refill(inputs, fresh):
    for qkv, new in zip(inputs, fresh, strict=True):
        for tensor, values in zip(qkv, new, strict=True):
            tensor.copy_(values)


def prompts_then_a_mixed_step_then_decodes(rig):
    rig.step(EXTEND, PROMPTS)
    rig.step(EXTEND, [(5, 40, 1), (2, 0, 9), (3, 21, 17)])
    rig.step(DECODE, [(1, 2, 1), (3, 38, 1), (5, 41, 1)])


@pytest.mark.parametrize(
    "layer",
    [
        {"logit_cap": 1.5},
        {"use_irope": True},
        {"attn_type": AttentionType.ENCODER_ONLY},
        {"attn_type": AttentionType.ENCODER_ONLY, "sliding_window_size": 5},
    ],
    ids=["softcap", "chunks", "encoder", "encoder with a window"],
)
def test_kinds_of_layer(layer):
    prompts_then_a_mixed_step_then_decodes(Rig([Block(0, **layer)]))


@pytest.mark.parametrize(("page_size", "layout"), [(3, "nhd"), (16, "hnd"), (4096, "nhd")])
def test_pages(page_size, layout):
    prompts_then_a_mixed_step_then_decodes(Rig([Block(0)], page_size=page_size, kv_cache_layout=layout))


def test_a_page_table_wider_than_one_pass_of_its_kernel(monkeypatch):
    monkeypatch.setattr("attune.integrations.sglang._indices._BLOCK", 2)
    prompts_then_a_mixed_step_then_decodes(Rig(window_and_full(), window_pool=[0]))


def test_layers_share_a_plan_and_keep_their_own_fp8_scales(monkeypatch):
    blocks = [Block(0), Block(1), Block(2)]
    blocks[0].attn.k_scale, blocks[0].attn.v_scale = torch.tensor(0.25), torch.tensor(2.0)
    blocks[1].attn.k_scale = blocks[1].attn.v_scale = 0.5
    rig = Rig(blocks, cache_dtype=FP8)
    plans, make = [], attune.Plan
    monkeypatch.setattr(attune, "Plan", lambda *qkv, **options: plans.append(1) or make(*qkv, **options))
    prompts_then_a_mixed_step_then_decodes(rig)
    assert len(plans) == 3


def test_mla_in_an_fp8_cache():
    prompts_then_a_mixed_step_then_decodes(Rig([Block(0, mla=True)], cache_dtype=FP8))


def test_a_decode_graph():
    rig = Rig(window_and_full(), page_size=4, window_pool=[0])
    batch, inputs = rig.batch(DECODE, [(0, 0, 1)] * 4), rig.inputs(4)
    graph = Graph(rig.backend, batch, lambda: rig.forward(batch, inputs))
    rig.step(EXTEND, PROMPTS)
    for spans in [(5, 40, 1), (1, 2, 1), (3, 21, 1), (2, 0, 1)], [(3, 22, 1), (5, 41, 1)]:
        refill(inputs, rig.inputs(4))
        rig.check(spans, inputs, graph.replay(rig.batch(DECODE, spans)))


def test_a_prefill_graph():
    rig = Rig(window_and_full(), page_size=4, window_pool=[0])
    batch, inputs = rig.batch(EXTEND, [(0, 0, 48), (0, 0, 0), (0, 0, 0)]), rig.inputs(48)
    graph = Graph(rig.backend, batch, lambda: rig.forward(batch, inputs))
    for spans in [(4, 0, 30), (2, 0, 18)], [(2, 18, 1), (1, 0, 3), (4, 30, 25)]:
        refill(inputs, rig.inputs(48))
        outputs = graph.replay(rig.batch(EXTEND, spans))
        rig.check(spans, inputs, outputs)
        assert not any(out[sum(new for *_, new in spans) :].any() for out in outputs)


def test_rows_that_pad_an_eager_step_are_zero():
    rig = Rig([Block(0)])
    batch, inputs = rig.batch(EXTEND, PROMPTS, global_num_token_non_padded_cpu=63), rig.inputs(64)
    rig.backend.init_forward_metadata(batch)
    outputs = rig.forward(batch, inputs)
    rig.check(PROMPTS, inputs, outputs)
    assert not outputs[0][63:].any()


def test_replays_are_recorded_without_their_padding_or_the_capture(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTUNE_RECORD", str(tmp_path / "steps.csv"))
    rig = Rig([Block(0)])
    batch, inputs = rig.batch(DECODE, [(0, 0, 1)] * 4, rids=None), rig.inputs(4)
    rig.backend.init_forward_metadata(batch)
    graph = Graph(rig.backend, batch, lambda: rig.forward(batch, inputs))
    graph.replay(rig.batch(DECODE, [(3, 22, 1), (5, 41, 1)]))
    _, row = (tmp_path / "steps.csv").read_text().splitlines()
    assert row.endswith(",1,1x23*1+1x42*1")


def random_trees(count, nodes, can_branch=True):
    trees = torch.eye(nodes, dtype=torch.bool).repeat(count, 1, 1)
    for tree in trees:
        for node in range(1, nodes):
            tree[node] |= tree[torch.randint(node, ()) if can_branch else node - 1]
    return trees


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize(("algorithm", "branches"), [("EAGLE", 1), ("EAGLE", 3), ("NGRAM", 3)])
def test_verifying_drafts(settings, algorithm, branches, captured):
    # The deepest nodes are further from their root than the window is wide.
    nodes = 9
    settings(
        speculative_algorithm=algorithm, speculative_eagle_topk=branches, speculative_num_draft_tokens=nodes
    )
    rig = Rig([Block(0, has_sinks=True, sliding_window_size=2), Block(1)], window_pool=[0])
    if captured:
        batch = rig.batch(VERIFY, [(0, 1, nodes)] * 4, spec_info=SimpleNamespace(draft_token_num=nodes))
        inputs = rig.inputs(4 * nodes)
        graph = Graph(rig.backend, batch, lambda: rig.forward(batch, inputs))
    rig.step(EXTEND, PROMPTS)
    for spans in [(3, 21, nodes), (1, 2, nodes), (5, 40, nodes)], [(5, 41, nodes), (3, 22, nodes)]:
        trees = random_trees(len(spans), nodes, can_branch=branches > 1)
        if algorithm == "EAGLE":
            mask = rig.backend.verify_mask.buffer
            mask[: trees.numel()] = trees.flatten()
        else:
            rows = (
                torch.nn.functional.pad(tree, (span[1], 0), value=True)
                for span, tree in zip(spans, trees, strict=True)
            )
            mask = torch.cat([row.flatten() for row in rows])
        draft = SimpleNamespace(draft_token_num=nodes, custom_mask=mask)
        if captured:
            refill(inputs, rig.inputs(4 * nodes))
            rig.check(spans, inputs, graph.replay(rig.batch(VERIFY, spans, spec_info=draft)), trees)
        else:
            rig.step(VERIFY, spans, trees, spec_info=draft)


@pytest.mark.parametrize(("branches", "page_size"), [(1, 4), (3, 1)])
def test_a_draft_models_decodes_in_one_graph(settings, branches, page_size):
    settings(speculative_algorithm="EAGLE")
    steps = 4
    rig = Rig(window_and_full(), page_size=page_size, window_pool=[0], draft=True)
    drafts = DraftSteps(rig.runner, branches, steps)

    def batch_of(prompts):
        batch = rig.batch(
            DECODE, [(row, length, branches * steps) for row, _, length in prompts], spec_info=object()
        )
        batch.seq_lens -= branches * steps
        return batch

    def decode():
        slots, outputs = batch.out_cache_loc, []
        for step, backend in enumerate(drafts.attn_backends):
            batch.out_cache_loc = slots[step::steps].contiguous()
            outputs.append(rig.forward(batch, inputs[step], backend))
        batch.out_cache_loc = slots
        return outputs

    batch, inputs = batch_of([(0, 0, 1)] * 4), [rig.inputs(4 * branches) for _ in range(steps - 1)]
    graph = Graph(drafts, batch, decode)
    rig.step(EXTEND, PROMPTS)
    outputs = graph.replay(batch_of(PROMPTS))
    firsts = [
        (row, length, length + branch * steps) for row, _, length in PROMPTS for branch in range(branches)
    ]
    for step in range(steps - 1):
        rig.remember([(row, first + step, 1) for row, _, first in firsts], inputs[step])
        for token, (row, length, first) in enumerate(firsts):
            entries = [*range(length), *range(first, first + step + 1)]
            for layer, out in enumerate(outputs[step]):
                expected = rig.expected(layer, inputs[step][layer][0][token, None], row, entries)
                assert_right(out[token].view(1, HEADS, -1), None, expected)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_of_decode_context_parallelism(rank):
    with get_parallel().override(attn_dcp_size=2, attn_dcp_rank=rank):
        rig = Rig([Block(0, mla=True)], page_size=4)
        # For prompts, the model gathers all the keys.
        (inputs,) = rig.inputs(63)
        order = torch.randperm(63)
        gathered = DecodeContextParallelMetadata(
            dcp_kv_indptr=torch.tensor([0, 21, 23, 63], dtype=torch.int32),
            dcp_kv_buffer=inputs[1][order],
            dcp_kv_indices=order.argsort().int(),
        )
        batch = rig.batch(EXTEND, PROMPTS, attn_dcp_metadata=gathered)
        rig.backend.init_forward_metadata(batch)
        rig.check(PROMPTS, [inputs], rig.forward(batch, [inputs]))

        # The last request has no key on rank 1.
        spans = [(3, 21, 1), (5, 40, 1), (1, 2, 1), (2, 0, 1)]
        batch, ((q, k, v),) = rig.batch(DECODE, spans), rig.inputs(4)
        rig.backend.init_forward_metadata(batch)
        with forward_context(ForwardContext(attn_backend=rig.backend), forward_batch=batch):
            out, lse = rig.blocks[0].attn(
                q[..., :LATENT], v, v, batch, q_rope=q[..., LATENT:], k_rope=k[..., LATENT:]
            )
    rig.remember(spans, [(q, k, v)])
    for token, (row, cached, _) in enumerate(spans):
        if cached < rank:
            assert not out[token].any() and (lse[token] == -torch.inf).all()
            continue
        expected = rig.expected(0, q[token, None], row, slice(rank, cached + 1, 2))
        assert_right(out[token].view(1, HEADS, -1), lse[token, :, None] * math.log(2), expected)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"speculative_algorithm": "DFLASH"}, "--speculative-algorithm DFLASH"),
        ({"enable_two_batch_overlap": True}, "--enable-two-batch-overlap"),
        ({"dllm_algorithm": "LowConfidence"}, "a diffusion language model"),
    ],
)
def test_settings_are_refused_at_start_up(settings, fields, reason):
    settings(**fields)
    with pytest.raises(NotImplementedError, match=f"attune cannot serve {reason}"):
        create_backend(make_runner([Block(0)]))


@pytest.mark.parametrize(
    ("layer", "runner", "reason"),
    [
        ({"is_cross_attention": True}, {}, "cross-attention"),
        ({"window_anchor_at_start": True}, {}, "a window that is anchored"),
        ({}, {"cache_dtype": torch.float8_e5m2}, "a cache in torch.float8_e5m2"),
    ],
)
def test_models_are_refused_at_start_up(layer, runner, reason):
    with pytest.raises(NotImplementedError, match=f"attune cannot serve {reason}"):
        create_backend(make_runner([Block(0, **layer)], **runner))


def test_gemma_3s_images_are_refused_at_start_up():
    runner = make_runner([Block(0)])
    runner.model_config.is_multimodal, runner.model_config.hf_config = (
        True,
        SimpleNamespace(model_type="gemma3"),
    )
    with pytest.raises(NotImplementedError, match="attune cannot serve Gemma 3's images"):
        create_backend(runner)


def test_an_unknown_input_of_a_layer_is_not_ignored():
    rig = Rig([Block(0)])
    batch, (inputs,) = rig.batch(DECODE, [(1, 0, 1)]), rig.inputs(1)
    rig.backend.init_forward_metadata(batch)
    with pytest.raises(NotImplementedError, match="a layer that passes rel_bias"):
        rig.backend.forward(*inputs, rig.blocks[0].attn, batch, rel_bias=inputs[0], pack_gqa=None)


@pytest.mark.skipif(not HAS_GPU, reason="Triton compiles only for a GPU")
def test_triton_compiles_nothing_in_a_step(settings, monkeypatch):
    import triton

    settings(speculative_algorithm="EAGLE", speculative_eagle_topk=2, speculative_num_draft_tokens=16)
    rig = Rig(window_and_full(), page_size=2, window_pool=[0])
    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", lambda **kernel: pytest.fail(kernel["repr"]))
    prompts_then_a_mixed_step_then_decodes(rig)
    mask, trees = rig.backend.verify_mask.buffer, random_trees(1, 16)
    mask[: trees.numel()] = trees.flatten()
    rig.step(VERIFY, [(1, 3, 16)], trees, spec_info=SimpleNamespace(draft_token_num=16, custom_mask=mask))
