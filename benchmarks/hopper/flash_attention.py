"""FlashAttention-3 as a contestant, from the package fa3-fwd. It reads contiguous keys."""

from typing import Any

import torch

from contest import Contest

NAME = "FlashAttention-3"


def add_flash_attention(contest: Contest) -> None:
    """Once with the library's own splits, and once with none."""
    for splits in (0, 1):
        _add(contest, splits)


def best_time_us(times: dict[str, float], peer: str) -> float:
    """Of all a peer's settings."""
    return min(time for name, time in times.items() if name.startswith(peer))


def _add(contest: Contest, splits: int) -> None:
    import fa3_fwd_interface  # Only the comparisons that ask for it need the package.

    shape = contest.shape
    is_dense = len({*zip(shape.seqlens_q, shape.seqlens_kv, strict=True)}) == 1 and not shape.bound

    def run(copy: int) -> torch.Tensor:
        cache = contest.packed[copy]
        q, k, v = contest.q, cache.k, cache.v
        options: dict[str, Any] = {}
        if is_dense:
            q, k, v = (tensor.unflatten(0, (contest.batch, -1)) for tensor in (q, k, v))
        else:
            options |= {
                "cu_seqlens_q": contest.cu_seqlens_q,
                "cu_seqlens_k": cache.cu_seqlens_k,
                "max_seqlen_q": max(shape.seqlens_q),
                "max_seqlen_k": shape.bound or max(shape.seqlens_kv),
            }
        if shape.latent:
            options["qv"] = q[..., : shape.latent]
            q, k = q[..., shape.latent :], k[..., shape.latent :]
        o: torch.Tensor = fa3_fwd_interface._flash_attn_forward(
            q,
            k,
            v,
            softmax_scale=shape.head_dim**-0.5,
            causal=bool(shape.causal),
            num_splits=splits,
            **options,
        )[0]
        return o.view(*contest.q.shape[:2], -1)

    contest.add(f"{NAME} with {splits} splits", run, shape.causal)
