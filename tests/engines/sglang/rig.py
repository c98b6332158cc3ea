"""The back end over SGLang's real layers, pools and batches, with the scheduler's part played here."""

import random
from types import SimpleNamespace

import torch
from reference import HAS_GPU, assert_right, attend, randn
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_parallel, get_spec
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

from attune.integrations.sglang import create_backend

DEVICE = "cuda" if HAS_GPU else "cpu"
FP8 = torch.float8_e4m3fn if HAS_GPU else torch.float8_e4m3fnuz
HEADS, KV_HEADS, DIM = 4, 2, 64
LATENT, ROTARY = 512, 64
REQUESTS = 6


class Block(torch.nn.Module):
    """What a model has around an attention layer."""

    def __init__(self, index, has_sinks=False, mla=False, **settings):
        super().__init__()
        heads, dim, dim_v = (1, LATENT + ROTARY, LATENT) if mla else (KV_HEADS, DIM, DIM)
        self.attn = RadixAttention(HEADS, dim, 0.8 * dim**-0.5, heads, index, v_head_dim=dim_v, **settings)
        self.sinks = randn(HEADS) + 2 if has_sinks else None
        self.mla = mla

    def inputs(self, tokens):
        layer = self.attn
        q, k = randn(tokens, HEADS, layer.head_dim), randn(tokens, layer.tp_k_head_num, layer.head_dim)
        return q, k, k[..., :LATENT] if self.mla else randn(*k.shape)

    def forward(self, q, k, v, batch):
        return self.attn(q.flatten(1), k, v, batch, **({} if self.sinks is None else {"sinks": self.sinks}))


def make_runner(
    blocks, page_size=1, context=64, cache_dtype=torch.bfloat16, window_pool=(), draft=False, **pool
):
    """The layers in `window_pool` get a pool of their own, whose pages are in another order."""
    pages = REQUESTS * -(-context // page_size)
    pool |= {"page_size": page_size, "dtype": cache_dtype, "device": DEVICE, "enable_memory_saver": False}
    size, heads = pages * page_size, {"head_num": KV_HEADS, "head_dim": DIM}
    if blocks[0].mla:
        cache = MLATokenToKVPool(
            size, kv_lora_rank=LATENT, qk_rope_head_dim=ROTARY, layer_num=len(blocks), **pool
        )
    elif window_pool:
        others = [index for index in range(len(blocks)) if index not in window_pool]
        layers = {"swa_attention_layer_ids": list(window_pool), "full_attention_layer_ids": others}
        cache = SWAKVPool(size, size, **layers, **heads, **pool)
        order = torch.cat([torch.tensor([0]), 1 + torch.randperm(pages)])
        cache.register_mapping((order[:, None] * page_size + torch.arange(page_size)).flatten())
    else:
        cache = MHATokenToKVPool(size, layer_num=len(blocks), **heads, **pool)
    return SimpleNamespace(
        model=torch.nn.ModuleList(blocks),
        model_config=SimpleNamespace(
            is_encoder_decoder=False, is_multimodal=False, attention_chunk_size=16, hf_text_config=None
        ),
        device=DEVICE,
        dtype=torch.bfloat16,
        kv_cache_dtype=cache_dtype,
        page_size=page_size,
        use_mla_backend=blocks[0].mla,
        is_draft_worker=draft,
        spec_algorithm=SpeculativeAlgorithm.from_string(get_spec().speculative_algorithm),
        req_to_token_pool=ReqToTokenPool(REQUESTS, context, DEVICE, enable_memory_saver=False),
        token_to_kv_pool=cache,
        runner_ids=SimpleNamespace(is_translating=False),
    )


class Rig:
    """Every row of `req_to_token` but the padding's has shuffled pages for a whole context."""

    def __init__(self, blocks, **settings):
        self.blocks = blocks
        self.runner = make_runner(blocks, **settings)
        self.table = self.runner.req_to_token_pool.req_to_token
        page, context = self.runner.page_size * get_parallel().attn_dcp_size, self.table.shape[1]
        pages = list(range(1, 1 + REQUESTS * -(-context // page)))
        random.Random(0).shuffle(pages)
        self.table[1:] = (torch.tensor(pages)[:, None] * page + torch.arange(page)).view(REQUESTS, -1)[
            :, :context
        ]
        # What each row's entries hold, for each layer: K and V, [rows, context, heads, dim].
        self.written = [
            [x.new_zeros(*self.table.shape, *x.shape[1:], dtype=torch.float64) for x in block.inputs(1)[1:]]
            for block in blocks
        ]
        self.backend = create_backend(self.runner)

    def batch(self, mode, spans, **fields):
        """A span is a request's row, how many tokens it has cached, and how many are new."""
        rows, cached, new = torch.tensor(spans).T.contiguous()
        lengths = cached if mode == ForwardMode.TARGET_VERIFY else cached + new
        if mode.is_extend_without_speculative():
            fields |= {"extend_seq_lens": new.int(), "extend_seq_lens_cpu": new.tolist()}
        slots = torch.cat([self.table[row, first : first + count] for row, first, count in spans]).long()
        fields = {"rids": [str(row) for row, *_ in spans], "seq_lens_cpu": lengths.cpu(), **fields}
        return ForwardBatch(mode, len(spans), torch.zeros_like(slots), rows, lengths, slots, None, **fields)

    def inputs(self, tokens):
        return [block.inputs(tokens) for block in self.blocks]

    def forward(self, batch, inputs, backend=None):
        with forward_context(ForwardContext(attn_backend=backend or self.backend), forward_batch=batch):
            return [block(*qkv, batch) for block, qkv in zip(self.blocks, inputs, strict=True)]

    def step(self, mode, spans, trees=None, **fields):
        """An eager step, which is checked."""
        batch = self.batch(mode, spans, **fields)
        inputs = self.inputs(len(batch.input_ids))
        self.backend.init_forward_metadata(batch)
        self.check(spans, inputs, self.forward(batch, inputs), trees)

    def remember(self, spans, inputs):
        for block, written, (_, *new) in zip(self.blocks, self.written, inputs, strict=True):
            for cache, values, scale in zip(
                written, new, (block.attn.k_scale, block.attn.v_scale), strict=True
            ):
                scale = 1 if scale is None else scale
                stored = (values.float() / scale).to(self.runner.kv_cache_dtype).double() * scale
                for row, first, count in spans:
                    cache[row, first : first + count], stored = stored[:count], stored[count:]

    def expected(self, index, q, row, entries, tree=None):
        """Layer `index` in float64, over those entries of a row. Returns the output and the LSE."""
        block, layer = self.blocks[index], self.blocks[index].attn
        k, v = (cache[row, entries] for cache in self.written[index])
        positions, keep = torch.arange(len(k)), torch.ones(len(q), len(k), dtype=torch.bool)
        if tree is not None:
            keep[:, -len(q) :] = tree
            positions[-len(q) :] = len(k) - len(q) + tree.sum(1) - 1
        own = positions[-len(q) :, None]
        if layer.sliding_window_size >= 0:
            keep &= (own - positions).abs() <= layer.sliding_window_size
        if layer.use_irope:
            chunk = self.runner.model_config.attention_chunk_size
            keep &= own // chunk == positions // chunk
        sinks = {} if block.sinks is None else {"sinks": block.sinks}
        causal = layer.attn_type.value == "decoder"
        return attend(q, k, v, layer.scaling, causal, keep=keep, softcap=layer.logit_cap, **sinks)

    def check(self, spans, inputs, outputs, trees=None):
        self.remember(spans, inputs)
        for index, ((q, _, _), out) in enumerate(zip(inputs, outputs, strict=True)):
            start = 0
            for request, (row, cached, new) in enumerate(spans):
                tokens, start = slice(start, start + new), start + new
                tree = None if trees is None else trees[request]
                expected = self.expected(index, q[tokens], row, slice(cached + new), tree)
                assert_right(out[tokens].view(new, HEADS, -1), None, expected)


class Graph:
    """Captures as SGLang's runners do. Without a GPU, a replay runs the captured function again."""

    def __init__(self, backend, batch, forward):
        def captured():
            backend.init_forward_metadata_in_graph(batch)
            self.outputs = forward()

        self.backend, self.batch, self._replay = backend, batch, captured
        backend.init_cuda_graph_state(batch.batch_size, len(batch.input_ids))
        backend.init_forward_metadata_out_graph(batch, in_capture=True)
        captured()
        if HAS_GPU:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                captured()
            self._replay = graph.replay

    def replay(self, live):
        """Copies a live batch to the captured one's tensors, whose other rows become padding."""
        is_prompt = self.batch.extend_seq_lens is not None
        fill = 0 if is_prompt else 1
        for name, padding in (
            ("req_pool_indices", 0),
            ("seq_lens", fill),
            ("out_cache_loc", 0),
            ("extend_seq_lens", 0),
        ):
            if (fixed := getattr(self.batch, name)) is not None:
                fixed.fill_(padding)[: len(getattr(live, name))] = getattr(live, name)
        view = {"spec_info": live.spec_info, "num_padding": self.batch.batch_size - live.batch_size}
        self.backend.init_forward_metadata_out_graph(SimpleNamespace(**vars(self.batch) | view))
        self._replay()
        return self.outputs
