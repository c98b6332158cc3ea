"""For scripts/check-wheels: flash_attn_func from the pack that it tuned, and from a generated kernel."""

import torch

import attune

torch.manual_seed(0)
q, k, v = torch.randn(3, 2, 100, 4, 64, dtype=torch.bfloat16)


def check(causal):
    out = attune.flash_attn_func(q, k, v, causal=causal)
    heads_first = (x.double().transpose(1, 2) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(
        1, 2
    )
    error = (out - expected).norm() / expected.norm()
    print(f"causal={causal}: off by {error:.1e} from float64")
    assert error < 4e-3


with attune.configure(simulator="mi300x", pack="tuning.pack", generate=False):
    check(causal=True)
with attune.configure(simulator="mi300x"):
    check(causal=False)
