"""Times a pack's kernels and cuDNN in one process, on the shapes of a workload, and prints a table.

cuDNN runs on dense KV, through PyTorch, and has no MLA. Times are medians; see contest.py for the method.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from steps import Shape

import flash_attention
from contest import Contest

PEERS = ("cuDNN", flash_attention.NAME)

Result = dict[str, Any]


def read_workload(attune: Path, arguments: list[str]) -> dict[Shape, list[int]]:
    """Each shape's page sizes, with 0 for packed KV. cuDNN gets no ragged batch, so those are left out."""
    listing = subprocess.run([attune, "workload", "--json", *arguments], check=True, stdout=subprocess.PIPE)
    page_sizes = defaultdict(list)
    for row in json.loads(listing.stdout)["shapes"]:
        if row["dtype"] != "bf16":
            raise SystemExit("this benchmark is for bf16")
        if row["length_mix"]:
            continue
        queries, keys = ((row[name],) * row["batch"] for name in ("seqlen_q", "seqlen_kv"))
        latent = row["head_dim_v"] if "v_in_k=1" in row["problem"] else 0
        shape = Shape(
            row["heads_q"], row["heads_kv"], row["head_dim"], queries, keys, row["causal"], latent=latent
        )
        page_sizes[shape].append(row["page_size"])
    return page_sizes


def column(page_size: int) -> str:
    return f"pages of {page_size}" if page_size else "dense"


def compare(pack: Path, shape: Shape, page_sizes: list[int], with_flash_attention: bool) -> Result:
    contest = Contest(shape)
    peers = ["cuDNN"] if not shape.latent and contest.add_cudnn("cuDNN") else []
    if with_flash_attention:
        flash_attention.add_flash_attention(contest)
        peers.append(flash_attention.NAME)
    plans = {column(size): contest.add_attune(column(size), pack, size).description for size in page_sizes}
    times = contest.times_us()
    times |= {peer: flash_attention.best_time_us(times, peer) for peer in peers}
    sizes = f"{contest.batch} x {shape.seqlens_q[0]} x {shape.seqlens_kv[0]}"
    name = f"{sizes}, {shape.heads_q}/{shape.heads_kv} heads"
    return {
        "shape": f"{name} of {shape.head_dim}{', causal' if shape.causal and shape.seqlens_q[0] > 1 else ''}",
        "kind": "decode" if shape.seqlens_q[0] <= 8 else "prefill",
        "best_peer_us": min((times[peer] for peer in peers), default=None),
        "flops": shape.flops,
        "cache_bytes": shape.cache_bytes,
        "times_us": times,
        "plans": plans,
    }


def print_table(results: list[Result]) -> None:
    """Speed is the better peer's time over that of attune's smallest pages, whose rate it also gives."""
    columns = list(dict.fromkeys(name for result in results for name in result["plans"]))
    peers = [name for name in PEERS if any(name in result["times_us"] for result in results)]
    times_heading = " | ".join(f"{name}, us" for name in peers + columns)
    print(f"\n| batch x queries x keys | {times_heading} | speed | rate |")
    print("|---" * (len(peers + columns) + 3) + "|")
    for result in results:
        times = result["times_us"]
        ours = times[next((name for name in result["plans"] if name != "dense"), "dense")]
        decode = result["kind"] == "decode"
        rate = (
            f"{result['cache_bytes'] / ours / 1e3:.0f} GB/s"
            if decode
            else f"{result['flops'] / ours / 1e6:.0f} TFLOP/s"
        )
        cells = " | ".join(f"{times[name]:.1f}" if name in times else "" for name in peers + columns)
        speed = f"{result['best_peer_us'] / ours:.2f}" if result["best_peer_us"] else "no peer has its mask"
        print(f"| {result['shape']} | {cells} | {speed} | {rate} |")
    for name in columns:
        matched = [result for result in results if result["best_peer_us"] and name in result["plans"]]
        if speeds := [result["best_peer_us"] / result["times_us"][name] for result in matched]:
            mean = statistics.geometric_mean(speeds)
            print(f"{name}: speed {mean:.3f} as a geometric mean, least {min(speeds):.3f}", end="")
            both = [result["times_us"] for result in matched]
            costs = [times[name] / times["dense"] for times in both if "dense" in times and name != "dense"]
            print(
                f"; time over dense {statistics.geometric_mean(costs):.3f}, most {max(costs):.3f}"
                if costs
                else ""
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `attune workload`.")
    parser.add_argument("--build", type=Path, required=True, help="the folder that holds bin/attune")
    parser.add_argument("--pack", type=Path, required=True)
    parser.add_argument("--output", type=Path, help="write the times and the plans as JSON")
    parser.add_argument("--flash-attention", action="store_true", help="time FlashAttention-3 too")
    options, rest = parser.parse_known_args()

    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    workload = read_workload(options.build / "bin/attune", rest)
    results = [
        compare(options.pack, shape, sorted(sizes), options.flash_attention)
        for shape, sizes in workload.items()
    ]
    for kind in ("prefill", "decode"):
        if chosen := [result for result in results if result["kind"] == kind]:
            print_table(chosen)
    if options.output:
        options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
