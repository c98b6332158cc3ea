"""Times a pack's kernels and cuDNN in one process, on the shapes of a workload, and prints a table.

cuDNN runs on dense KV, through PyTorch. Times are medians; see contest.py for the method.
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

from contest import Contest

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
        shape = Shape(row["heads_q"], row["heads_kv"], row["head_dim"], queries, keys, row["causal"])
        page_sizes[shape].append(row["page_size"])
    return page_sizes


def column(page_size: int) -> str:
    return f"pages of {page_size}" if page_size else "dense"


def compare(pack: Path, shape: Shape, page_sizes: list[int]) -> Result:
    contest = Contest(shape)
    same_mask = contest.add_cudnn("cuDNN")
    plans = {column(size): contest.add_attune(column(size), pack, size).description for size in page_sizes}
    sizes = f"{contest.batch} x {shape.seqlens_q[0]} x {shape.seqlens_kv[0]}"
    name = f"{sizes}, {shape.heads_q}/{shape.heads_kv} heads"
    return {
        "shape": f"{name} of {shape.head_dim}{', causal' if shape.causal and shape.seqlens_q[0] > 1 else ''}",
        "kind": "decode" if shape.seqlens_q[0] <= 8 else "prefill",
        "same_mask": same_mask,
        "flops": shape.flops,
        "cache_bytes": shape.cache_bytes,
        "times_us": contest.times_us(),
        "plans": plans,
    }


def print_table(results: list[Result]) -> None:
    """Speed is cuDNN's time over attune's. The rate is that of the first of attune's columns."""
    columns = list(dict.fromkeys(name for result in results for name in result["plans"]))
    times_heading = " | ".join(f"{name}, us" for name in ["cuDNN", *columns])
    print(f"\n| batch x queries x keys | {times_heading} | speed | rate |")
    print("|---" * (len(columns) + 4) + "|")
    for result in results:
        times = result["times_us"]
        ours = times[next(iter(result["plans"]))]
        decode = result["kind"] == "decode"
        rate = (
            f"{result['cache_bytes'] / ours / 1e3:.0f} GB/s"
            if decode
            else f"{result['flops'] / ours / 1e6:.0f} TFLOP/s"
        )
        cells = " | ".join(f"{times[name]:.1f}" if name in times else "" for name in ["cuDNN", *columns])
        speed = f"{times['cuDNN'] / ours:.2f}" if result["same_mask"] else "cuDNN unmasked"
        print(f"| {result['shape']} | {cells} | {speed} | {rate} |")
    for name in columns:
        both = [result["times_us"] for result in results if result["same_mask"] and name in result["plans"]]
        if speeds := [times["cuDNN"] / times[name] for times in both]:
            mean = statistics.geometric_mean(speeds)
            print(f"{name}: speed {mean:.3f} as a geometric mean, least {min(speeds):.3f}", end="")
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
    options, rest = parser.parse_known_args()

    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    workload = read_workload(options.build / "bin/attune", rest)
    results = [compare(options.pack, shape, sorted(sizes)) for shape, sizes in workload.items()]
    for kind in ("prefill", "decode"):
        if chosen := [result for result in results if result["kind"] == kind]:
            print_table(chosen)
    if options.output:
        options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
