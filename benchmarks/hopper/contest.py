"""Times attention kernels against each other on the same random inputs, after checking each."""

import bisect
import itertools
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from steps import Shape
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import attune

# The caches of one graph replay together exceed L2 many times over.
ROTATION_BYTES = 1 << 30
MOST_COPIES = 32
# A kernel with this much arithmetic for each launch is timed one launch at a time, after L2 is flushed.
LONG_KERNEL_FLOPS = 5e10
ROUNDS = 31
ROW_ERROR_BOUND = 1e-2
DEAD_SLOT = 1e4

Run = Callable[[int], torch.Tensor]  # Computes on one copy of the cache, and returns O.


def _indices(values: object) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def median_times_us(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each round makes every run once, in a new order."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    names = list(runs)
    events: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in names}
    for index in range(-3, rounds):
        for position in torch.randperm(len(names)).tolist():
            pair = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            flush.zero_()
            pair[0].record()
            runs[names[position]]()
            pair[1].record()
            if index >= 0:
                events[names[position]].append(pair)
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) * 1e3
        for name, pairs in events.items()
    }


@dataclass
class Cache:
    """K and V with their lengths: [tokens, heads, dim] when packed, or [pages, page size, heads, dim]."""

    k: torch.Tensor
    v: torch.Tensor
    cu_seqlens_k: torch.Tensor | None = None
    seq_lens: torch.Tensor | None = None
    block_table: torch.Tensor | None = None


class Contest:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.batch = len(shape.seqlens_kv)
        self.key_starts = [0, *itertools.accumulate(shape.seqlens_kv)]
        self.query_starts = [0, *itertools.accumulate(shape.seqlens_q)]
        is_long = shape.flops > LONG_KERNEL_FLOPS
        self.copies = 1 if is_long else max(2, min(MOST_COPIES, ROTATION_BYTES // shape.cache_bytes))
        self.q = self._random(self.query_starts[-1], shape.heads_q)
        tokens, heads = self.key_starts[-1], shape.heads_kv
        self.packed = [
            Cache(
                k, k[..., : shape.latent] if shape.latent else torch.randn_like(k), _indices(self.key_starts)
            )
            for k in (self._random(tokens, heads) for _ in range(self.copies))
        ]
        self.cu_seqlens_q = _indices(self.query_starts)
        self.caches = {0: self.packed}
        self.graphs: dict[str, torch.cuda.CUDAGraph] = {}
        self.runs: list[Run] = []  # They own what their graphs point to.

    def _random(self, tokens: int, heads: int) -> torch.Tensor:
        return torch.randn(tokens, heads, self.shape.head_dim, device="cuda", dtype=torch.bfloat16)

    def _paged(self, packed: Cache, page_size: int, order: torch.Tensor) -> Cache:
        """The same keys on pages in that order. Dead slots hold a large value, to show if weighed."""
        counts = [-(-keys // page_size) for keys in self.shape.seqlens_kv]
        pages = order.split(counts)
        table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True, padding_value=-1)
        lengths = _indices(self.shape.seqlens_kv)
        slots = (table[:, :, None] * page_size + torch.arange(page_size, device="cuda")).flatten(1)
        slots = slots[torch.arange(slots.shape[1], device="cuda") < lengths[:, None]]

        def scattered(tensor: torch.Tensor) -> torch.Tensor:
            pool = tensor.new_full((sum(counts) * page_size, *tensor.shape[1:]), DEAD_SLOT)
            pool[slots] = tensor
            return pool.unflatten(0, (-1, page_size))

        k = scattered(packed.k)
        v = k[..., : self.shape.latent] if self.shape.latent else scattered(packed.v)
        spare_columns = max(-(-self.shape.bound // page_size) - table.shape[1], 0)
        table = torch.nn.functional.pad(table, (0, spare_columns), value=-1)
        return Cache(k, v, seq_lens=lengths, block_table=table.int())

    def caches_of(self, page_size: int) -> list[Cache]:
        if page_size not in self.caches:
            order = torch.randperm(
                sum(-(-keys // page_size) for keys in self.shape.seqlens_kv), device="cuda"
            )
            self.caches[page_size] = [self._paged(packed, page_size, order) for packed in self.packed]
        return self.caches[page_size]

    def add_attune(
        self, name: str, pack: Path, page_size: int, *, bound: int = 0, shares_list: bool = False
    ) -> attune.Plan:
        """A page size of 0 is packed KV. `bound` replaces the shape's own, and a shared list is untimed."""
        shape, caches = self.shape, self.caches_of(page_size)
        with attune.configure(pack=pack, generate=False):
            plan = attune.Plan(
                self.q,
                caches[0].k,
                caches[0].v,
                cu_seqlens_q=self.cu_seqlens_q,
                max_seqlen_q=max(shape.seqlens_q),
                cu_seqlens_k=caches[0].cu_seqlens_k,
                seqlens_k=caches[0].seq_lens,
                block_table=caches[0].block_table,
                max_seqlen_k=bound or shape.bound or max(shape.seqlens_kv),
                causal=bool(shape.causal),
            )
        o = self.q.new_full((*self.q.shape[:2], shape.head_dim_v), float("nan"))

        def run(copy: int) -> torch.Tensor:
            if not shares_list:
                plan.update()
            plan(self.q, caches[copy].k, caches[copy].v, o, block_table=caches[copy].block_table)
            return o

        self.add(name, run, shape.causal)
        return plan

    def add_cudnn(self, name: str) -> bool:
        """cuDNN on dense KV. Returns whether it computes the shape's own mask.

        PyTorch aligns cuDNN's causal mask top-left, so a chunk over a cached prefix runs with no mask.
        """
        shape = self.shape
        causal = shape.causal and shape.seqlens_q == shape.seqlens_kv

        def run(copy: int) -> torch.Tensor:
            tensors = (self.q, self.packed[copy].k, self.packed[copy].v)
            q, k, v = (tensor.unflatten(0, (self.batch, -1)).transpose(1, 2) for tensor in tensors)
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                o = scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
            return o.transpose(1, 2).view(self.q.shape)

        self.add(name, run, causal)
        return causal == shape.causal or max(shape.seqlens_q) == 1

    def add(self, name: str, run: Run, causal: bool) -> None:
        self._check(name, run(0), causal)
        self.runs.append(run)
        self.graphs[name] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graphs[name]):
            for copy in range(self.copies):
                run(copy)

    def _check(self, name: str, o: torch.Tensor, causal: bool) -> None:
        """Every element is finite, and every head of a few tokens is near float64's result."""
        shape = self.shape
        if not o.isfinite().all():
            raise RuntimeError(f"{name} left elements that are not finite at {shape}")
        for token in {0, len(o) * 5 // 13, len(o) - 1}:
            sequence = bisect.bisect_right(self.query_starts, token) - 1
            later_queries = self.query_starts[sequence + 1] - 1 - token
            end = self.key_starts[sequence + 1] - (later_queries if causal else 0)
            k, v = (t[self.key_starts[sequence] : end].double() for t in (self.packed[0].k, self.packed[0].v))
            q = self.q[token].double().unflatten(0, (shape.heads_kv, -1))
            weights = (torch.einsum("hgd,khd->hgk", q, k) * shape.head_dim**-0.5).softmax(-1)
            expected = torch.einsum("hgk,khd->hgd", weights, v).flatten(0, 1)
            error = ((o[token] - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
            if not error <= ROW_ERROR_BOUND:
                raise RuntimeError(f"{name} is off by {error:.1e} at token {token} of {shape}")

    def times_us(self, rounds: int = ROUNDS) -> dict[str, float]:
        """The median time of one launch."""
        replays = {name: graph.replay for name, graph in self.graphs.items()}
        return {name: time / self.copies for name, time in median_times_us(replays, rounds).items()}
