"""One of vLLM's attention layers at a time, against float64: the features that the tiny models lack."""

from dataclasses import replace

import pytest
import torch
from checkpoints import save_tiny
from reference import HAS_GPU, assert_right, attend, attend_packed, ints, offsets, randn
from serving import new_plans, no_new_kernels, serve
from vllm import EngineArgs
from vllm.config import DiffusionConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import (
    Attention,
    ChunkedLocalAttention,
    CrossAttention,
    EncoderOnlyAttention,
)
from vllm.model_executor.layers.attention.prefill_prefix_lm_attention import PrefillPrefixLMAttention
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention import selector
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayout

HEADS, KV_HEADS, SIZE, PAGE, PAGES_EACH = 4, 2, 64, 24, 3
# A decode, a draft, a later chunk, a whole prompt, and a graph's padding request.
QUERIES, KEYS = [1, 4, 20, 33, 0], [70, 30, 45, 33, 0]
PADDING_TOKENS = 6
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny("plain", tmp_path_factory.mktemp("plain"))


@pytest.fixture
def config(checkpoint):
    arguments = EngineArgs(
        checkpoint, attention_backend="ATTUNE", skip_tokenizer_init=True, enforce_eager=True
    )
    config = arguments.create_engine_config()
    selector._cached_get_attn_backend.cache_clear()
    torch.manual_seed(0)
    with set_current_vllm_config(config), DEVICE:
        yield config


def new_layer(config, kind=Attention, **arguments):
    with set_default_torch_dtype(torch.bfloat16):
        sizes = {"num_heads": HEADS, "head_size": SIZE, "scale": 0.1, "num_kv_heads": KV_HEADS}
        return kind(**sizes | arguments, cache_config=config.cache_config, prefix="layers.0.attn")


class Step:
    """Does for one layer what the model runner would."""

    def __init__(self, config, layer, queries=QUERIES, keys=KEYS, layout=KVCacheLayout.LBNHC):
        self.config, self.layer, self.queries, self.keys = config, layer, queries, keys
        dtype = layer.kv_cache_torch_dtype
        spec = AttentionSpec(block_size=PAGE, num_kv_heads=KV_HEADS, head_size=SIZE, dtype=dtype)
        self.builder = layer.attn_backend.get_builder_cls()(spec, [layer.layer_name], config, DEVICE)

        # This is the second of two layers. What is never stored is NaN, or in fp8 the largest byte.
        shape = (2, len(keys) * PAGES_EACH, KV_HEADS, PAGE, SIZE + layer.head_size_v)
        pool = torch.empty_permuted(shape, layout.stride_order, dtype=dtype)
        layer.kv_cache = pool.fill_(torch.nan if dtype.is_floating_point else 255)[1]
        table = torch.randperm(shape[1], dtype=torch.int32).view(len(keys), -1)
        slots = (table[..., None].long() * PAGE + torch.arange(PAGE)).flatten(1)
        self.slots = [row[:length] for row, length in zip(slots, keys, strict=True)]
        self.q = randn(sum(queries) + PADDING_TOKENS, HEADS, SIZE)
        self.k = [randn(length, KV_HEADS, SIZE) for length in keys]
        self.v = [randn(length, KV_HEADS, layer.head_size_v) for length in keys]
        self.common = CommonAttentionMetadata(
            query_start_loc=offsets(queries),
            query_start_loc_cpu=offsets(queries).cpu(),
            seq_lens=ints(keys),
            num_reqs=len(keys),
            num_actual_tokens=len(self.q),
            max_query_len=max(queries),
            max_seq_len=max(keys),
            block_table_tensor=table,
            slot_mapping=self._newest(self.slots, -1),
        )

    def _newest(self, sequences, padding):
        rows = torch.cat([x[len(x) - count :] for x, count in zip(sequences, self.queries, strict=True)])
        return torch.cat([rows, rows.new_full((PADDING_TOKENS, *rows.shape[1:]), padding)])

    def store_earlier_keys(self):
        k, v, slots = (
            torch.cat([x[: len(x) - count] for x, count in zip(sequences, self.queries, strict=True)])
            for sequences in (self.k, self.v, self.slots)
        )
        self.layer.impl.do_kv_cache_update(self.layer, k, v, self.layer.kv_cache, slots)

    def forward(self, metadata, k, v):
        name = self.layer.layer_name
        with set_forward_context(
            {name: metadata}, self.config, slot_mapping={name: self.common.slot_mapping}
        ):
            return self.layer(self.q, k, v).view(len(self.q), HEADS, -1)[:-PADDING_TOKENS]

    def run(self, **changes):
        with no_new_kernels():
            self.store_earlier_keys()
            self.metadata = self.builder.build(0, replace(self.common, **changes))
            return self.forward(self.metadata, *(self._newest(x, torch.nan) for x in (self.k, self.v)))

    def check(self, out, **options):
        expected = attend_packed(self.q[:-PADDING_TOKENS], self.queries, self.k, self.v, scale=0.1, **options)
        assert_right(out, None, expected)


@pytest.mark.parametrize("layout", KVCacheLayout)
def test_cache_layouts(config, layout):
    step = Step(config, new_layer(config), layout=layout)
    step.check(step.run(), causal=True)


def test_softcap_and_alibi(config):
    slopes = [0.5, 0.25, 0.125, 0.0625]
    step = Step(config, new_layer(config, logits_soft_cap=1.5, alibi_slopes=slopes))
    step.check(step.run(), causal=True, softcap=1.5, slopes=torch.tensor(slopes))


def test_sinks_follow_the_weights(config):
    sinks = randn(HEADS)
    step = Step(config, new_layer(config, sinks=sinks, per_layer_sliding_window=9, head_size_v=32))
    for _ in range(2):
        step.check(step.run(), causal=True, window=(8, 0), sinks=sinks)
        sinks += 2


@pytest.mark.parametrize("scales", [0.03, [0.02, 0.05]], ids=["one", "by_head"])
def test_fp8_scales(config, scales):
    config.cache_config.cache_dtype = "fp8"
    layer = new_layer(config)
    layer._k_scale, layer._v_scale = torch.tensor(scales), torch.tensor(scales) * 3
    step = Step(config, layer)
    out = step.run()
    step.k, step.v = (
        [(x.float() / scale).to(current_platform.fp8_dtype()).double() * scale for x in sequences]
        for sequences, scale in ((step.k, layer._k_scale.view(-1, 1)), (step.v, layer._v_scale.view(-1, 1)))
    )
    step.check(out, causal=True)


def test_bidirectional_drafts(config):
    config.attention_config.use_non_causal = True
    step = Step(config, new_layer(config, per_layer_sliding_window=9))
    step.check(step.run(causal=False), window=(8, 8))
    step.check(step.run(), causal=True, window=(8, 0))


def test_bidirectional_prompts(config):
    step = Step(config, new_layer(config, PrefillPrefixLMAttention))
    step.check(step.run())


def test_encoder_with_a_window(config):
    step = Step(config, new_layer(config, EncoderOnlyAttention, per_layer_sliding_window=9), keys=QUERIES)
    step.check(step.run(), window=(8, 8))


def test_cross_attention(config):
    step = Step(config, new_layer(config, CrossAttention))
    first_step = replace(
        step.common,
        seq_lens_cpu_upper_bound=ints(QUERIES).cpu(),
        encoder_seq_lens=ints(KEYS),
        encoder_seq_lens_cpu=ints(KEYS).cpu().numpy(),
    )
    with no_new_kernels():
        metadata = step.builder.build(0, first_step)
        step.check(step.forward(metadata, torch.cat(step.k), torch.cat(step.v)))
        step.check(step.forward(metadata, None, None))


def test_chunked_attention(config):
    """As in Llama 4. vLLM makes each chunk a request of its own."""
    step = Step(
        config, new_layer(config, ChunkedLocalAttention, attention_chunk_size=PAGE), QUERIES[:-1], KEYS[:-1]
    )
    out = step.run(seq_lens_cpu_upper_bound=ints(step.keys).cpu())
    for rows, q, k, v in zip(
        out.split(step.queries), step.q.split([*step.queries, PADDING_TOKENS]), step.k, step.v, strict=False
    ):
        chunks = torch.arange(len(k)) // PAGE
        assert_right(rows, None, attend(q, k, v, 0.1, True, keep=chunks[-len(q) :, None] == chunks))


def test_bidirectional_mla_drafts(tiny):
    with serve(tiny("mla"), enforce_eager=True) as engine:
        config = engine.llm.llm_engine.vllm_config
        name, layer = next(iter(config.compilation_config.static_forward_context.items()))
        layer.non_causal_multi_token_decode = True
        with set_current_vllm_config(config), DEVICE:
            spec = layer.get_kv_cache_config(config).spec
            builder = layer.attn_backend.get_builder_cls()(spec, [name], config, DEVICE)
            q, cache = randn(8, 4, 576), randn(2, spec.block_size, 576)
            starts = offsets([4, 4])
            step = CommonAttentionMetadata(
                starts, starts.cpu(), ints([15, 7]), 2, 8, 4, 15, ints([[1], [0]]), None, causal=False
            )
        with set_forward_context(None, config), no_new_kernels():
            out, _ = layer.impl.forward_mqa(q, cache, builder.build(0, step), layer)
    keys = [cache[1, :15, None], cache[0, :7, None]]
    with DEVICE:
        assert_right(
            out, None, attend_packed(q, [4, 4], keys, [k[..., :512] for k in keys], scale=layer.scale)
        )


def test_each_draft_step_is_planned(config):
    """vLLM keeps the metadata from one draft step to the next, and changes the lengths in place."""
    step = Step(config, new_layer(config), [1, 1], [70, 30])
    step.run()
    step.common.seq_lens -= 9
    step.k, step.v = ([x[:-9] for x in sequences] for sequences in (step.k, step.v))
    step.builder.update_draft_decode_metadata(step.metadata)
    with new_plans() as plans:
        step.check(step.forward(step.metadata, None, None), causal=True)
    assert len(plans) == 1


def test_unknown_features_are_refused(config):
    with pytest.raises(NotImplementedError, match="needs dual_chunk_attention_config"):
        new_layer(config, dual_chunk_attention_config={})


def test_diffusion_is_refused(config):
    config.diffusion_config = DiffusionConfig(canvas_length=8)
    with pytest.raises(ValueError, match="diffusion models"):
        new_layer(config)


def test_context_parallelism_is_refused_with_invariance(config, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    config.parallel_config.decode_context_parallel_size = 2
    with pytest.raises(ValueError, match="not batch-invariant under decode context parallelism"):
        new_layer(config)


def test_context_parallelism_is_refused_with_a_window(config, monkeypatch):
    monkeypatch.setattr("vllm.distributed.parallel_state.get_dcp_world_size_and_rank", lambda _: (2, 0))
    with pytest.raises(NotImplementedError, match="cannot have a sliding window"):
        new_layer(config, per_layer_sliding_window=9)
