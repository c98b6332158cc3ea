"""Times the backward pass beside cuDNN's and FlashAttention-2's, in one process, and prints a table.

Each contestant is one `torch.autograd.grad` call, with all its launches and allocations. A round runs each
once, in a new order and after L2 is flushed, and times are medians. Both peers are those in PyTorch.
"""

import argparse
import csv
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import attune
from contest import median_times_us

ROUNDS = 9
ERROR_BOUND = 6e-3
CUDNN, FLASH = "cuDNN", "FlashAttention-2, deterministic"

Gradients = Callable[[], tuple[torch.Tensor, ...]]


@contextmanager
def determinism(wanted: bool) -> Iterator[None]:
    torch.use_deterministic_algorithms(wanted)
    yield
    torch.use_deterministic_algorithms(False)


class Step:
    def __init__(self, row: dict[str, str]) -> None:
        batch, tokens, channels = (int(row[name]) for name in ("batch", "seqlen_q", "head_dim"))
        self.causal = row["causal"] == "1"
        self.name = f"{batch} x {tokens}, head size {channels}{', causal' if self.causal else ''}"
        self.flops = 10 * batch * int(row["heads_q"]) * tokens**2 * channels / (2 if self.causal else 1)
        self.inputs = [
            torch.randn(batch, tokens, int(row[heads]), channels, device="cuda").bfloat16().requires_grad_()
            for heads in ("heads_q", "heads_kv", "heads_kv")
        ]
        self.d_o = torch.randn_like(self.inputs[0])

    def _backward(self, o: torch.Tensor, mode: Callable[[], AbstractContextManager[object]]) -> Gradients:
        def run() -> tuple[torch.Tensor, ...]:
            with mode():
                return tuple(torch.autograd.grad(o, self.inputs, self.d_o, retain_graph=True))

        return run

    def by_pytorch(self, backend: SDPBackend, *, deterministic: bool) -> Gradients:
        q, k, v = (tensor.transpose(1, 2) for tensor in self.inputs)
        with sdpa_kernel(backend):
            o = scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)
        mode = partial(determinism, deterministic)
        return self._backward(o.transpose(1, 2), mode)

    def by_attune(self, packs: list[Path], *, invariant: bool = False) -> Gradients:
        mode = partial(attune.configure, pack=packs, invariant=invariant, generate=False)
        with mode():
            return self._backward(attune.flash_attn_func(*self.inputs, causal=self.causal), mode)

    def expected(self) -> list[torch.Tensor]:
        """In float64, for the last sequence's last KV head, a query head at a time."""
        q, k, v = (tensor[-1].detach().double().requires_grad_() for tensor in self.inputs)
        group = q.shape[1] // k.shape[1]
        for head in range(-group, 0):
            rows = (q[None, :, head], k[None, :, -1], v[None, :, -1])
            o = scaled_dot_product_attention(*rows, is_causal=self.causal)
            o.backward(self.d_o[None, -1, :, head].double())
        return [tensor.grad[:, -1] for tensor in (q, k, v) if tensor.grad is not None]


def check(name: str, run: Gradients, expected: list[torch.Tensor]) -> bool:
    """Returns whether a second run repeats the bits."""
    gradients = run()
    for got, want in zip(gradients, expected, strict=True):
        error = ((got[-1, :, -1] - want).norm() / want.norm()).item()
        if not (got.isfinite().all() and error <= ERROR_BOUND):
            raise RuntimeError(f"{name} is off by {error:.1e}, or not finite")
    return all(torch.equal(*pair) for pair in zip(gradients, run(), strict=True))


def time_step(step: Step, tuned: list[Path], untuned: list[Path]) -> dict[str, float]:
    runs = {
        CUDNN: step.by_pytorch(SDPBackend.CUDNN_ATTENTION, deterministic=False),
        FLASH: step.by_pytorch(SDPBackend.FLASH_ATTENTION, deterministic=True),
        "tuned": step.by_attune(tuned),
        "untuned": step.by_attune(untuned),
        "invariant": step.by_attune(tuned, invariant=True),
    }
    expected = step.expected()
    for name, run in runs.items():
        if not check(name, run, expected) and name != CUDNN:
            raise RuntimeError(f"{name} does not repeat its bits at {step.name}")
    return median_times_us(runs, ROUNDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, required=True)
    parser.add_argument("--tuned", type=Path, nargs="+", required=True, help="packs for both numerics")
    parser.add_argument("--untuned", type=Path, required=True, help="default kernels for both passes")
    options = parser.parse_args()

    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    print(f"\n| shape | {CUDNN}, us | {FLASH} | tuned | untuned | invariant | TFLOP/s | over cuDNN |")
    print("|---" * 8 + "|")
    results = []
    for row in csv.DictReader(options.workload.read_text().splitlines()):
        step = Step(row)
        times = time_step(step, [*options.tuned, options.untuned], [options.untuned])
        results.append(times)
        cells = " | ".join(f"{time:.0f}" for time in times.values())
        rate, speed = step.flops / times["tuned"] / 1e6, times[CUDNN] / times["tuned"]
        print(f"| {step.name} | {cells} | {rate:.0f} | {speed:.2f} |", flush=True)
    print()
    for slow, fast in ((CUDNN, "tuned"), (CUDNN, "untuned"), (FLASH, "tuned"), ("invariant", "tuned")):
        ratios = [times[slow] / times[fast] for times in results]
        mean = statistics.geometric_mean(ratios)
        print(
            f"time of {slow} over {fast}: geometric mean {mean:.3f}, {min(ratios):.3f} to {max(ratios):.3f}"
        )


if __name__ == "__main__":
    main()
