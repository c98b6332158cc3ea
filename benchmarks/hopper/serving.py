"""Times attune on serving steps beside FlashAttention-3 and FlashInfer, in one process, and prints a table.

attune and FlashInfer read shuffled pages of 16, and FlashAttention-3 contiguous keys. attune and
FlashAttention-3 plan on the device within their time, and FlashInfer on the host outside its time. Each
peer's time is the best of its settings. See contest.py for the method.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import flashinfer
import torch
from steps import Shape, serving_steps

import attune
from contest import Contest
from flash_attention import add_flash_attention, best_time_us

PAGE_SIZE = 16
FLASHINFER_WORKSPACE_BYTES = 1 << 30
PEERS = ("FlashAttention-3", "FlashInfer")
OURS = ("tuned", "untuned", "list made once", "invariant")


def add_flashinfer(contest: Contest, backend: str) -> None:
    """`backend` is one of the prefill wrapper's, or "batch" for the kernel that mixes decode and prefill."""
    shape, caches = contest.shape, contest.caches_of(PAGE_SIZE)
    table, lengths = caches[0].block_table, caches[0].seq_lens
    assert table is not None and lengths is not None
    page_starts = torch.nn.functional.pad((table >= 0).sum(1).cumsum(0), (1, 0)).int()
    lists = (contest.cu_seqlens_q, page_starts, table[table >= 0])
    sizes = (shape.heads_q, shape.heads_kv, shape.head_dim)
    options = {"causal": True, "q_data_type": torch.bfloat16, "kv_data_type": torch.bfloat16}
    wrapper: Any
    if backend == "batch":
        wrapper = flashinfer.BatchAttention(kv_layout="NHD")
        wrapper.plan(*lists, lengths, *sizes, shape.head_dim, PAGE_SIZE, **options)
    else:
        workspace = torch.zeros(FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD", backend=backend)
        wrapper.plan(*lists, (lengths - 1) % PAGE_SIZE + 1, *sizes, PAGE_SIZE, **options)

    def run(copy: int) -> torch.Tensor:
        result = wrapper.run(contest.q, (caches[copy].k, caches[copy].v))
        o: torch.Tensor = result[0] if backend == "batch" else result
        return o

    contest.add(f"FlashInfer {backend}", run, causal=True)


def time_step(shape: Shape, tuned: Path, untuned: Path, invariant: Path) -> dict[str, float]:
    contest = Contest(shape)
    contest.add_attune("tuned", tuned, PAGE_SIZE)
    contest.add_attune("untuned", untuned, PAGE_SIZE)
    contest.add_attune("list made once", tuned, PAGE_SIZE, shares_list=True)
    with attune.configure(invariant=True):
        contest.add_attune("invariant", invariant, PAGE_SIZE)
    if shape.bound:
        contest.add_attune("tight bound", tuned, PAGE_SIZE, bound=max(shape.seqlens_kv))
    add_flash_attention(contest)
    for backend in ("fa2", "fa3", "batch"):
        add_flashinfer(contest, backend)
    times = contest.times_us()
    return times | {peer: best_time_us(times, peer) for peer in PEERS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuned", type=Path, required=True, help="a pack that was tuned on another seed")
    parser.add_argument("--untuned", type=Path, required=True, help="a pack of the default kernels")
    parser.add_argument("--invariant", type=Path, required=True, help="like --tuned, with invariant numerics")
    parser.add_argument("--seed", type=int, required=True)
    options = parser.parse_args()

    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "FlashInfer", flashinfer.__version__)
    print(f"\n| step | {' | '.join(f'{name}, us' for name in PEERS + OURS)} | speed |")
    print("|---" * (len(PEERS + OURS) + 2) + "|")
    results = {}
    for name, shape in serving_steps(options.seed).items():
        times = results[name] = time_step(shape, options.tuned, options.untuned, options.invariant)
        times["best peer"] = min(times[peer] for peer in PEERS)
        cells = " | ".join(f"{times[column]:.1f}" for column in PEERS + OURS)
        print(f"| {name} | {cells} | {times['best peer'] / times['tuned']:.2f} |", flush=True)
        torch.cuda.empty_cache()
    print()
    for column in OURS:
        speeds = [times["best peer"] / times[column] for times in results.values()]
        mean = statistics.geometric_mean(speeds)
        print(f"{column}: speed {mean:.3f} as a geometric mean, from {min(speeds):.3f} to {max(speeds):.3f}")
    for name, times in results.items():
        if "tight bound" in times:
            print(f"{name}: {times['tuned'] / times['tight bound']:.3f} of the time with a tight bound")


if __name__ == "__main__":
    main()
