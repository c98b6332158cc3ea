"""Continuous batching over shuffled pages. One captured graph serves every step, whatever its mix of lengths.

Random numbers stand in for the model's projections. Without a GPU the steps are simulated, with no graph.
"""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import torch

import attune

LAYERS, HEADS_Q, HEADS_KV, HEAD_DIM = 2, 8, 2, 128
PAGE_SIZE, PAGES = 16, 256
MOST_SEQUENCES, TOKEN_BUDGET, LONGEST_CONTEXT = 4, 128, 131072


@dataclass
class Request:
    prompt: int
    total: int  # Its tokens when it is done.
    cached: int = 0
    pages: list[int] = field(default_factory=list)


class Engine:
    """The graph's tensors keep their sizes. A smaller step leaves sequences empty and tokens unused."""

    def __init__(self) -> None:
        def zeros(*shape: int) -> torch.Tensor:
            return torch.zeros(LAYERS, *shape, HEAD_DIM, dtype=torch.bfloat16)

        self.q, self.out = (zeros(TOKEN_BUDGET, HEADS_Q) for _ in range(2))
        self.k_new, self.v_new = (zeros(TOKEN_BUDGET, HEADS_KV) for _ in range(2))
        self.k, self.v = (zeros(PAGES, PAGE_SIZE, HEADS_KV) for _ in range(2))
        self.starts = torch.zeros(MOST_SEQUENCES + 1, dtype=torch.int32)
        self.lengths = torch.zeros(MOST_SEQUENCES, dtype=torch.int32)
        self.table = torch.zeros(MOST_SEQUENCES, LONGEST_CONTEXT // PAGE_SIZE, dtype=torch.int32)
        self.free_pages = random.sample(range(PAGES), PAGES)
        self.forward = captured(self._forward)

    def _forward(self) -> None:
        step: attune.Options = {
            "cu_seqlens_q": self.starts,
            "max_seqlen_q": TOKEN_BUDGET,
            "seqlens_k": self.lengths,
            "block_table": self.table,
            "causal": True,
        }
        plan = attune.Plan(self.q[0], self.k[0], self.v[0], **step)
        for layer in range(LAYERS):
            q, k, v, out = self.q[layer], self.k[layer], self.v[layer], self.out[layer]
            plan(q, k, v, out, k_new=self.k_new[layer], v_new=self.v_new[layer])

    def step(self, running: list[Request]) -> list[int]:
        """Each decode gets a token, and prompts share the rest. Returns how many each request got."""
        spare = TOKEN_BUDGET - len(running)
        counts = []
        for row, request in enumerate(running):
            counts.append(1 + min(max(request.prompt - request.cached - 1, 0), spare))
            spare -= counts[-1] - 1
            request.cached += counts[-1]
            while len(request.pages) * PAGE_SIZE < request.cached:
                request.pages.append(self.free_pages.pop())
            self.table[row, : len(request.pages)] = torch.tensor(request.pages)
        empty = [0] * (MOST_SEQUENCES - len(running))
        self.starts.copy_(torch.tensor([0, *accumulate(counts + empty)]))
        self.lengths.copy_(torch.tensor([request.cached for request in running] + empty))
        for projection in (self.q, self.k_new, self.v_new):
            projection.normal_()
        self.forward()
        return counts

    def error_of(self, request: Request, token: int) -> float:
        """The last layer's output for a request's latest token, against float64."""
        k, v = (cache[-1, request.pages].flatten(0, 1)[: request.cached] for cache in (self.k, self.v))
        heads_first = (x.double().transpose(0, 1) for x in (self.q[-1, token, None], k, v))
        expected = torch.nn.functional.scaled_dot_product_attention(*heads_first, enable_gqa=True)[:, 0]
        return float((self.out[-1, token] - expected).norm() / expected.norm())


def captured(function: Callable[[], None]) -> Callable[[], None]:
    if not torch.cuda.is_available():
        return function
    function()  # Kernels cannot be loaded during a capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    replay: Callable[[], None] = graph.replay
    return replay


def serve(waiting: list[Request]) -> None:
    engine, running = Engine(), list[Request]()
    while waiting or running:
        while waiting and len(running) < MOST_SEQUENCES:
            running.append(waiting.pop())
        counts = engine.step(running)
        errors = [
            engine.error_of(request, end - 1)
            for request, end in zip(running, accumulate(counts), strict=True)
        ]
        mix = " + ".join(
            f"{count} on {request.cached}" for count, request in zip(counts, running, strict=True)
        )
        print(f"{mix}: off by {max(errors):.1e} from float64")
        if not all(error < 4e-3 for error in errors):
            sys.exit("that is over the bound of 4e-3")
        engine.free_pages += [
            page for request in running if request.cached == request.total for page in request.pages
        ]
        running = [request for request in running if request.cached < request.total]


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    attune.configure(simulator="mi300x")
    random.seed(0)
    prompts = [random.randint(5, 200) for _ in range(7)]
    serve([Request(prompt, prompt + random.randint(1, 4)) for prompt in prompts])
