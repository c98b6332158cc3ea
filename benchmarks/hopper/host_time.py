"""The host's time for one call of attune, beside that of PyTorch's SDPA on the same small decode.

Each figure is the median over rounds that take turns. A round starts on an idle GPU, makes few enough calls
that no launch waits for room in the queue, and does not wait for their kernels.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import attune

BATCH, HEADS_Q, HEADS_KV, HEAD_DIM, KEYS, PAGE_SIZE = 8, 32, 8, 128, 1024, 16
CALLS, ROUNDS = 100, 101
Call = Callable[[], object]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, HEAD_DIM, dtype=torch.bfloat16, device="cuda")


def round_us(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def attune_calls(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, Call]:
    pages_k, pages_v = (x.view(-1, PAGE_SIZE, HEADS_KV, HEAD_DIM) for x in (k, v))
    table = torch.randperm(len(pages_k), dtype=torch.int32, device="cuda").view(BATCH, -1)
    lengths = torch.full((BATCH,), KEYS, dtype=torch.int32, device="cuda")
    slots, new = torch.arange(BATCH, device="cuda"), random(BATCH, HEADS_KV)
    packed, out = q.squeeze(1), torch.empty_like(q.squeeze(1))
    step: attune.Options = {
        "cu_seqlens_q": torch.arange(BATCH + 1, dtype=torch.int32, device="cuda"),
        "max_seqlen_q": 1,
        "seqlens_k": lengths,
        "block_table": table,
        "causal": True,
    }
    plan = attune.Plan(packed, pages_k, pages_v, **step)
    print("The plan:", plan.description)
    return {
        "flash_attn_func": lambda: attune.flash_attn_func(q, k, v),
        "flash_attn_with_kvcache, paged": lambda: attune.flash_attn_with_kvcache(
            q, pages_k, pages_v, cache_seqlens=lengths, block_table=table, causal=True
        ),
        "attention, packed and paged": lambda: attune.attention(packed, pages_k, pages_v, **step),
        "a planned call, with out": lambda: plan(packed, pages_k, pages_v, out),
        "a planned call, without": lambda: plan(packed, pages_k, pages_v),
        "making a Plan": lambda: attune.Plan(packed, pages_k, pages_v, **step),
        "append": lambda: attune.append(pages_k, pages_v, new, new, slots),
    }


def main() -> None:
    q, k, v = random(BATCH, 1, HEADS_Q), random(BATCH, KEYS, HEADS_KV), random(BATCH, KEYS, HEADS_KV)
    heads_first = [x.transpose(1, 2) for x in (q, k, v)]

    def sdpa() -> torch.Tensor:
        return scaled_dot_product_attention(*heads_first, enable_gqa=True)

    calls = {"SDPA": sdpa} | attune_calls(q, k, v)
    forced = {"SDPA, FlashAttention": SDPBackend.FLASH_ATTENTION, "SDPA, cuDNN": SDPBackend.CUDNN_ATTENTION}
    rounds: dict[str, list[float]] = {name: [] for name in (*forced, *calls)}
    for _ in range(ROUNDS):
        for name, backend in forced.items():
            with sdpa_kernel(backend):
                rounds[name].append(round_us(sdpa))
        for name, call in calls.items():
            rounds[name].append(round_us(call))
    times = {name: statistics.median(samples) for name, samples in rounds.items()}
    quickest = min(us for name, us in times.items() if name.startswith("SDPA"))
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    print("\n| call | host time, us | over the quickest SDPA |\n|---|---|---|")
    for name, us in times.items():
        print(f"| {name} | {us:.1f} | {us / quickest:.2f} |")


if __name__ == "__main__":
    main()
