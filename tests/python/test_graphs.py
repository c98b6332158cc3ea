"""torch.compile, graph capture and streams."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import (
    BACKEND,
    HAS_GPU,
    assert_right,
    assert_same_bits,
    attend_dense,
    forget_packs,
    ints,
    offsets,
    randn,
    require_gpu,
)

import attune
from attune import _native, _settings

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def layer(qkv):
    return attune.flash_attn_func(*(qkv * 2).unbind(2), causal=True) * 2


def test_one_compiled_graph_serves_every_length():
    compiled = torch.compile(layer, backend=BACKEND, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, tokens in ((5, 20), (4, 47), (7, 9)):
            qkv = randn(batch, tokens, 3, 2, 64)
            assert_same_bits(compiled(qkv), layer(qkv))


def test_compiled_packed_calls_with_a_given_output():
    def both(q, pool, bounds, table, lengths, buffer):
        attune.mha_batch_prefill_func(
            q,
            pool,
            pool,
            bounds,
            None,
            None,
            7,
            32,
            causal=True,
            out=buffer[2:],
            block_table=table,
            seqlen_k=lengths,
        )
        return attune.flash_attn_varlen_func(
            q, q, q, bounds, bounds, 7, 7, causal=True, return_attn_probs=True
        )[:2]

    arguments = (
        randn(10, 2, 64),
        randn(4, 16, 2, 64),
        offsets([3, 7]),
        ints([[3, 0], [1, 2]]),
        ints([30, 9]),
    )
    buffers = torch.ones(2, 12, 2, 64, dtype=torch.bfloat16)
    compiled = torch.compile(both, backend=BACKEND, fullgraph=True)(*arguments, buffers[0])
    for result, expected in zip(compiled, both(*arguments, buffers[1]), strict=True):
        assert_same_bits(result, expected)
    assert_same_bits(*buffers)


class Decoder:
    """Two sequences in one pool of pages, whose lengths change between steps."""

    def __init__(self, capacity):
        self.pool = randn(2, 2 * capacity // 16, 16, 2, 64).unbind()
        self.table = torch.randperm(2 * capacity // 16).int().view(2, -1)
        self.lengths = ints([0, 0])
        self.q, self.k, self.v = (randn(2, 1, heads, 64) for heads in (8, 2, 2))

    def step(self):
        return attune.flash_attn_with_kvcache(
            self.q,
            *self.pool,
            self.k,
            self.v,
            cache_seqlens=self.lengths,
            block_table=self.table,
            causal=True,
        )

    def check(self, step, *lengths):
        for tensor in (self.q, self.k, self.v):
            tensor.normal_()
        self.lengths.copy_(ints(lengths))
        expected = [
            [
                torch.cat([pool[row].flatten(0, 1)[:length], new])
                for row, length, new in zip(self.table, lengths, news, strict=True)
            ]
            for pool, news in zip(self.pool, (self.k, self.v), strict=True)
        ]
        assert_right(step(), None, attend_dense(self.q, *expected))
        assert_same_bits(self.pool[1][self.table[0, lengths[0] // 16], lengths[0] % 16], self.v[0, 0])


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_step_appends_to_the_callers_cache(mode):
    if mode != "default":
        require_gpu()
    decoder = Decoder(128)
    decoder.pool = [view.clone() for view in decoder.pool]  # A whole graph does not append to views.
    for cache in decoder.pool:
        torch._dynamo.mark_static_address(cache)
    options = {"mode": mode} if HAS_GPU else {}
    step = torch.compile(decoder.step, backend=BACKEND, fullgraph=True, **options)
    for length in (0, 16, 100, 127):
        decoder.check(step, length, 5)


def new_step():
    """q, the new keys and the lengths. They are made out here: compiled code ignores the default device."""
    return randn(2, 1, 2, 64), randn(2, 1, 2, 64), ints([5, 19])


def append_to(k_cache, v_cache, q, new, lengths):
    return attune.flash_attn_with_kvcache(q, k_cache, v_cache, new, -new, cache_seqlens=lengths) * 2


def attend_into(out, q, new, _lengths):
    return attune.attention(q, new, new, out=out[-2:]) * 2


# Each is a compiled function, and the views of a [2, 2, 3, 32, 2, 64] pool that it is given.
VIEWS = {
    "given": (append_to, lambda pool: pool[0].unbind()),
    "of a layer": (lambda layer, *rest: append_to(*layer.unbind(), *rest), lambda pool: [pool[1]]),
    "made inside": (lambda pool, *rest: append_to(pool[0, 0], pool[0, 1], *rest), lambda pool: [pool]),
    "out": (attend_into, lambda pool: [pool.view(-1, 1, 2, 64)[1:]]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("views", VIEWS)
def test_inductor_writes_views_of_a_pool_where_they_lie(views, dynamic):
    function, take = VIEWS[views]
    pool, step = randn(2, 2, 3, 32, 2, 64), new_step()
    twin = pool.clone()
    assert_same_bits(
        torch.compile(function, dynamic=dynamic)(*take(pool), *step), function(*take(twin), *step)
    )
    assert_same_bits(pool, twin)


def test_a_graph_that_was_compiled_for_whole_caches_is_right_for_views():
    compiled = torch.compile(append_to, fullgraph=True)
    pool, step = randn(3, 2, 32, 2, 64), new_step()
    twin = pool.clone()
    compiled(pool[0].clone(), pool[0].clone(), *step)
    assert_same_bits(compiled(pool[1], pool[2], *step), append_to(twin[1], twin[2], *step))
    assert_same_bits(pool, twin)


def test_a_whole_graph_refuses_to_append_to_a_view():
    compiled = torch.compile(append_to, backend="eager", fullgraph=True)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="their own storage"):
        compiled(*randn(2, 2, 32, 2, 64), *new_step())


def test_a_compiled_function_follows_the_invariant_switch(monkeypatch):
    seen, attend = [], _native.attend
    monkeypatch.setattr(_native, "attend", lambda *given: seen.append(given[5]) or attend(*given))
    compiled = torch.compile(layer, backend=BACKEND, fullgraph=True)
    for switch in (False, True, False):
        with attune.configure(invariant=switch):
            compiled(randn(1, 8, 3, 2, 64))
    assert seen == [0, 1, 0]


def test_the_operators_declare_what_they_write():
    q, k, v, new = randn(4, 2, 8, 2, 64)
    arguments = (torch.empty_like(q), torch.empty(2, 2, 8), q, k, v, False)
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(torch.ops.attune.attend, arguments, {"causal": True}, test_utils=checks)
    appended = {"causal": True, "k_new": new, "v_new": new}
    torch.library.opcheck(torch.ops.attune.append_and_attend, arguments, appended, test_utils=checks)


def test_a_captured_step_is_right_at_other_lengths():
    decoder = Decoder(4096)
    decoder.step()
    require_gpu()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = decoder.step()
    for lengths in ((0, 0), (512, 3), (4095, 2000)):
        decoder.check(lambda: graph.replay() or out, *lengths)
        assert_same_bits(out, decoder.step())


def test_a_cold_call_in_a_capture_fails_and_the_capture_goes_on(monkeypatch):
    require_gpu()
    qkv, other = randn(1, 8, 3, 2, 64), randn(3, 200, 3, 2, 64)
    forget_packs(monkeypatch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="while a graph is being captured"):
            layer(qkv)
        doubled = qkv * 2
    graph.replay()
    assert_same_bits(doubled, qkv * 2)

    if _settings.settings.packs:
        attune.warm_up()
    else:
        layer(qkv)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(other)
    graph.replay()
    assert_same_bits(out, layer(other))


def test_it_runs_on_the_current_stream():
    require_gpu()
    source = randn(2, 300, 3, 2, 64)
    expected, late = layer(source), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream, attention would run during this wait, and read zeros.
        torch.cuda._sleep(200_000_000)
        out = layer(late.copy_(source))
    torch.cuda.synchronize()
    assert_same_bits(out, expected)


def test_threads_share_plans():
    batches = [randn(1, 10 + index % 3, 3, 2, 64) for index in range(12)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(layer, batches))
    for batch, result in zip(batches, results, strict=True):
        assert_same_bits(result, layer(batch))
