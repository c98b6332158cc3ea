"""DeepSeek V3.2's attention layer against float64. The indexer needs a GPU's kernels, so the tests choose."""

import csv
from types import SimpleNamespace

import pytest
import torch
from checkpoints import save_tiny
from reference import HAS_GPU, assert_right, attend_dense, ints, offsets, randn
from serving import no_new_kernels
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import MLAAttention
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention import selector
from vllm.v1.attention.backend import CommonAttentionMetadata

from attune.integrations.vllm import _steps

HEADS, PAGE, PAGES_EACH, TOP_K, SCALE = 4, 64, 3, 128, 0.04
# A decode, a later chunk that passes TOP_K, a whole prompt, and a graph's padding request.
QUERIES, KEYS = [1, 3, 2, 0], [150, 129, 2, 0]
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny("sparse_mla", tmp_path_factory.mktemp("sparse"), index_topk=TOP_K)


@pytest.fixture
def config(checkpoint):
    arguments = EngineArgs(
        checkpoint, attention_backend="ATTUNE", skip_tokenizer_init=True, enforce_eager=True, block_size=PAGE
    )
    config = arguments.create_engine_config()
    selector._cached_get_attn_backend.cache_clear()
    torch.manual_seed(0)
    with set_current_vllm_config(config), DEVICE:
        yield config


def new_layer(config, cache_dtype="auto", dtype=torch.bfloat16):
    config.cache_config.cache_dtype = cache_dtype
    with set_default_torch_dtype(dtype):
        return MLAAttention(
            HEADS,
            SCALE,
            qk_nope_head_dim=128,
            qk_rope_head_dim=64,
            v_head_dim=128,
            q_lora_rank=64,
            kv_lora_rank=512,
            kv_b_proj=SimpleNamespace(),
            cache_config=config.cache_config,
            prefix="layers.0.attn",
            use_sparse=True,
            topk_indices_buffer=torch.full((16, TOP_K), -1, dtype=torch.int32),
        )


class Step:
    """Does for one layer what the model runner and the indexer would."""

    def __init__(self, config, layer):
        self.config, self.layer = config, layer
        spec = layer.get_kv_cache_config(config).spec
        self.builder = layer.attn_backend.get_builder_cls()(spec, [layer.layer_name], config, DEVICE)
        # Another layer's pages lie between this one's. What is never stored is NaN, or the largest byte.
        shape = (len(KEYS) * PAGES_EACH, 2, PAGE, spec.state_content_size_bytes // spec.dtype.itemsize)
        layer.kv_cache = torch.full(
            shape, torch.nan if spec.dtype.is_floating_point else 255, dtype=spec.dtype
        )[:, 1]
        table = torch.randperm(shape[0], dtype=torch.int32).view(len(KEYS), -1)
        slots = (table[..., None].long() * PAGE + torch.arange(PAGE)).flatten(1)
        self.slots = [row[:length] for row, length in zip(slots, KEYS, strict=True)]
        # Each group of 128 channels has another size, and so another scale.
        self.keys = [
            randn(length, 576) * 2.0 ** -(torch.arange(576) // 128 % 4).bfloat16() for length in KEYS
        ]
        self.q = randn(sum(QUERIES), HEADS, 576)
        self.chosen = [
            (request, torch.randperm(keys - queries + 1 + place)[:TOP_K])
            for request, (queries, keys) in enumerate(zip(QUERIES, KEYS, strict=True))
            for place in range(queries)
        ]
        for row, (_, positions) in zip(layer.impl.topk_indices_buffer, self.chosen, strict=False):
            row[torch.randperm(TOP_K)[: len(positions)]] = positions.int()
        self.common = CommonAttentionMetadata(
            query_start_loc=offsets(QUERIES),
            query_start_loc_cpu=offsets(QUERIES).cpu(),
            seq_lens=ints(KEYS),
            num_reqs=len(KEYS),
            num_actual_tokens=len(self.q),
            max_query_len=max(QUERIES),
            max_seq_len=max(KEYS),
            block_table_tensor=table,
            slot_mapping=None,
        )

    def run(self):
        layer = self.layer
        # The last token is padding.
        new = torch.cat([*self.keys, torch.full((1, 576), torch.nan, dtype=torch.bfloat16)])
        slots = torch.cat([*self.slots, torch.tensor([-1])])
        with no_new_kernels(), set_forward_context(None, self.config):
            self.metadata = self.builder.build(0, self.common)
            layer.update_kv_cache(
                new[:, :512],
                new[:, None, 512:],
                layer.kv_cache,
                slots,
                None,
                layer.kv_cache_dtype,
                layer._k_scale,
            )
            return layer.impl.forward_mqa(self.q.split([512, 64], -1), layer.kv_cache, self.metadata, layer)[
                0
            ]

    def check(self, out, keys):
        seen = [keys[request][positions, None] for request, positions in self.chosen]
        expected = attend_dense(self.q[:, None], seen, [rows[..., :512] for rows in seen], scale=SCALE)
        assert_right(out[:, None], None, expected)


def test_prompts_and_decodes_see_the_chosen_tokens(config):
    step = Step(config, new_layer(config))
    step.check(step.run(), step.keys)
    assert not step.layer._use_sparse_mha(step.metadata)


def test_an_fp8_cache(config):
    layer = new_layer(config, "fp8")
    layer._k_scale = torch.tensor(0.03)
    step = Step(config, layer)
    rounded = [(keys.float() / 0.03).to(current_platform.fp8_dtype()).double() * 0.03 for keys in step.keys]
    step.check(step.run(), rounded)


def test_a_cache_of_records(config):
    step = Step(config, new_layer(config, "fp8_ds_mla"))
    out, stored = step.run(), []
    for keys, slots in zip(step.keys[:-1], step.slots, strict=False):
        narrow, scales, tail = step.layer.kv_cache[slots // PAGE, slots % PAGE].split([512, 16, 128], 1)
        scales = scales.view(torch.float32).repeat_interleave(128, 1)
        latents = narrow.view(current_platform.fp8_dtype()).double() * scales
        # Half a unit in the last of e4m3's three bits, or of its smallest step.
        assert (
            (latents - keys[:, :512]).abs() <= torch.maximum(keys[:, :512].abs() / 16, scales / 1024)
        ).all()
        assert (scales <= keys[:, :512].abs().amax() / 100).all()
        assert torch.equal(tail.view(torch.bfloat16), keys[:, 512:])
        stored.append(torch.cat([latents, keys[:, 512:]], 1))
    step.check(out, stored)


def test_each_token_is_recorded_as_a_sequence_with_its_list(config, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTUNE_RECORD", str(tmp_path / "steps.csv"))
    monkeypatch.setattr(_steps, "get_tensor_model_parallel_rank", lambda: 0)
    config.kernel_config.enable_jit_warmup = False
    Step(config, new_layer(config)).run()
    (row,) = csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
    assert row["length_mix"] == "1x1*1+1x2*1+1x127*1+1x128*3"
    assert {"sparse=tokens", "v_in_k=1", f"page_size={PAGE}", "causal=0"} <= set(row["problem"].split(","))


def test_records_are_refused_for_a_float16_model(config):
    with pytest.raises(ValueError, match="only for a bfloat16 model"):
        new_layer(config, "fp8_ds_mla", torch.float16)


def test_invariance_is_refused(config, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match="batch invariance not supported"):
        new_layer(config)
