"""The batches that the benchmarks time. As a program, it prints one seed's serving steps as a workload."""

import argparse
import math
import random
from dataclasses import dataclass

LONGEST_CONTEXT = 32768
GRAPH_BOUND = 131072

Sequences = list[tuple[int, int]]  # Each one's new tokens, and its keys with those.


@dataclass(frozen=True)
class Shape:
    heads_q: int
    heads_kv: int
    head_dim: int
    seqlens_q: tuple[int, ...]
    seqlens_kv: tuple[int, ...]
    causal: bool
    bound: int = 0  # On the keys, as an engine declares it for a graph. 0 is the longest sequence.
    latent: int = 0  # For MLA: V is this many of K's first channels.

    @property
    def head_dim_v(self) -> int:
        return self.latent or self.head_dim

    @property
    def flops(self) -> float:
        """Counts a causal square as half."""
        pairs = sum(
            queries * (keys - (queries / 2 if self.causal and queries > 1 else 0))
            for queries, keys in zip(self.seqlens_q, self.seqlens_kv, strict=True)
        )
        return 2 * self.heads_q * (self.head_dim + self.head_dim_v) * pairs

    @property
    def cache_bytes(self) -> int:
        return (2 if self.latent else 4) * self.heads_kv * self.head_dim * sum(self.seqlens_kv)


class _Lengths:
    """Log-normal around a median."""

    def __init__(self, seed: int) -> None:
        self._dice = random.Random(seed)

    def one(self, median: int, most: int = LONGEST_CONTEXT) -> int:
        return min(max(int(self._dice.lognormvariate(math.log(median), 0.9)), 32), most)

    def decodes(self, count: int, median: int, tokens: int = 1) -> Sequences:
        return [(tokens, self.one(median)) for _ in range(count)]

    def prompts(self, budget: int, median: int) -> Sequences:
        sequences = []
        while budget > 0:
            length = min(self.one(median), budget)
            sequences.append((length, length))
            budget -= length
        return sequences


def _step(sequences: Sequences, heads: tuple[int, int] = (32, 8), bound: int = 0) -> Shape:
    queries, keys = zip(*sequences, strict=True)
    return Shape(*heads, 128, queries, keys, causal=True, bound=bound)


def serving_steps(seed: int) -> dict[str, Shape]:
    draw = _Lengths(seed)
    return {
        "8 decodes": _step(draw.decodes(8, 2000)),
        "64 decodes": _step(draw.decodes(64, 2000)),
        "256 decodes": _step(draw.decodes(256, 1000)),
        "64 decodes, 8/1 heads": _step(draw.decodes(64, 2000), (8, 1)),
        "8 decodes, bound of 128K": _step(draw.decodes(8, 2000), bound=GRAPH_BOUND),
        "64 decodes, bound of 128K": _step(draw.decodes(64, 1000), bound=GRAPH_BOUND),
        "32 speculative decodes of 4": _step(draw.decodes(32, 2000, tokens=4)),
        "63 decodes, a 2K prompt": _step([*draw.decodes(63, 2000), (2048, 2048)]),
        "255 decodes, 512 tokens on 8K": _step([*draw.decodes(255, 1000), (512, 8192)]),
        "127 decodes, an 8K prompt": _step([*draw.decodes(127, 1000), (8065, 8065)]),
        "a 100K decode, 31 more, a 1K prompt": _step([(1, 100000), *draw.decodes(31, 1000), (1024, 1024)]),
        "128 decodes, 4K of prompts, 8/1 heads": _step(
            draw.decodes(128, 2000) + draw.prompts(4096, 600), (8, 1)
        ),
        "16K of prompts": _step(draw.prompts(16384, 600)),
        "100 prompts of 128, one of 16K": _step([(128, 128)] * 100 + [(16384, 16384)]),
        "16 short turns on long prefixes": _step(
            [(draw.one(100, 1024), 1024 + draw.one(8000)) for _ in range(16)]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    print("heads_q,heads_kv,head_dim,length_mix")
    for shape in serving_steps(parser.parse_args().seed).values():
        mix = "+".join(f"{q}x{kv}" for q, kv in zip(shape.seqlens_q, shape.seqlens_kv, strict=True))
        print(shape.heads_q, shape.heads_kv, shape.head_dim, mix, sep=",")


if __name__ == "__main__":
    main()
