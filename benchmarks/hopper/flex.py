"""Times attune.flex_attention beside torch.compile(flex_attention), and prints a table.

Both get the same bf16 tensors, functions and BlockMask. Each case has a process of its own, so that they can
compile side by side; only one at a time is timed. A round makes each call once, in a new order and after L2
is flushed, and times are medians. attune's results are checked against float64 and against FlexAttention's.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import attune
from contest import median_times_us
from flex_variants import PLAIN_VARIANTS, VARIANTS, Sizes

DEVICE = "cuda"
ROUNDS = 15
HEADS = {"mha": (4, 16, 16), "gqa": (2, 32, 8)}  # The batch, and the query and KV heads.
# The relative errors of O, dQ, dK and dV against float64. Two contestants may differ by twice as much.
ERROR_BOUNDS = {"O": 4e-3, "dQ": 6e-3, "dK": 6e-3, "dV": 6e-3}
FLEX, UNTUNED = "FlexAttention", "attune"
FORWARD, BOTH = PASSES = "forward", "forward and backward"

Times = dict[tuple[str, str], float]  # In microseconds, by the passes and the contestant.


class Case(NamedTuple):
    variant: str
    sizes: Sizes
    contestants: tuple[str, ...]  # Any but the two above is the path of a pack.
    passes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.variant}, {self.sizes.batch} x {self.sizes.heads_q}/{self.sizes.heads_kv} heads"


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found.double() - expected).norm() / expected.double().norm())


class Step:
    def __init__(self, case: Case) -> None:
        self.case = case
        batch, heads_q, heads_kv, tokens, channels = case.sizes
        torch.manual_seed(0)
        with torch.device(DEVICE):
            self.variant = (VARIANTS | PLAIN_VARIANTS)[case.variant](case.sizes)
            *self.inputs, self.d_o = (
                torch.randn(batch, heads, tokens, channels, dtype=torch.bfloat16)
                for heads in (heads_q, heads_kv, heads_kv, heads_q)
            )
        self.leaves = [tensor.detach().requires_grad_() for tensor in self.inputs]
        score_mod, mask_mod, mask_batch = self.variant
        block_mask = mask_mod and create_block_mask(mask_mod, mask_batch, None, tokens, tokens, DEVICE)
        self.options = {"score_mod": score_mod, "block_mask": block_mask, "enable_gqa": heads_q != heads_kv}
        self.flex = torch.compile(flex_attention, dynamic=False)

    def run(self, passes: str, contestant: str) -> tuple[Tensor, ...]:
        attend = self.flex if contestant == FLEX else attune.flex_attention
        with attune.configure(pack=[] if contestant in (FLEX, UNTUNED) else contestant):
            if passes == FORWARD:
                with torch.no_grad():
                    return (attend(*self.inputs, **self.options),)
            o = attend(*self.leaves, **self.options)
            return o.detach(), *torch.autograd.grad(o, self.leaves, self.d_o)

    def first_calls_s(self) -> list[float]:
        """The process's first calls of attune, whose cache is empty."""
        seconds = []
        for passes in self.case.passes:
            torch.cuda.synchronize()
            start = time.perf_counter()
            self.run(passes, UNTUNED)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds

    def _runs(self) -> dict[tuple[str, str], Callable[[], tuple[Tensor, ...]]]:
        keys = [(passes, name) for passes in self.case.passes for name in self.case.contestants]
        return {key: partial(self.run, *key) for key in keys}

    def compile(self) -> None:
        for (_, name), run in self._runs().items():
            try:
                run()
            except Exception as error:
                if name != FLEX or "out of resource" not in str(error):
                    raise
                print(f"{self.case}: {FLEX}'s default needs too much shared memory, so it has two stages")
                self.flex = partial(self.flex, kernel_options={"num_stages": 2})
                run()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def _expected(self) -> list[Tensor]:
        """In float64, for the last row's last KV head and last query head."""
        sizes, (score_mod, mask_mod, _) = self.case.sizes, self.variant
        q, k, v = (tensor[-1].double().requires_grad_() for tensor in self.inputs)
        places = torch.arange(sizes.tokens, device=DEVICE)
        for head in range(sizes.heads_q - sizes.heads_q // sizes.heads_kv, sizes.heads_q):
            indices = places.new_tensor(sizes.batch - 1), places.new_tensor(head), places[:, None], places
            scores = q[head] @ k[-1].T * sizes.head_dim**-0.5
            scores = score_mod(scores, *indices) if score_mod else scores
            scores = scores.where(mask_mod(*indices), -torch.inf) if mask_mod else scores
            o = scores.softmax(-1) @ v[-1]
            o.backward(self.d_o[-1, head].double())
        return [o.detach(), *(tensor.grad[-1] for tensor in (q, k, v) if tensor.grad is not None)]

    def _check(self) -> None:
        expected, runs = self._expected(), self._runs()
        for (passes, name), run in runs.items():
            if name == FLEX:
                continue
            peers = runs[passes, FLEX]() if FLEX in self.case.contestants else None
            for place, (found, (what, bound)) in enumerate(zip(run(), ERROR_BOUNDS.items(), strict=False)):
                error = _error(found[-1, -1], expected[place])
                if not (found.isfinite().all() and error <= bound):
                    raise RuntimeError(f"{name}'s {what} is off by {error:.1e}, or not finite")
                if peers and not (error := _error(found, peers[place])) <= 2 * bound:
                    raise RuntimeError(f"{name}'s {what} differs from {FLEX}'s by {error:.1e}")

    def times_us(self) -> Times:
        self._check()
        torch.cuda.empty_cache()
        runs = self._runs()
        medians = median_times_us({str(key): run for key, run in runs.items()}, ROUNDS)
        return {key: medians[str(key)] for key in runs}


@cache
def _step(case: Case) -> Step:
    return Step(case)


def _call(case: Case, method: str | None, cache_folder: Path) -> Any:
    os.environ["ATTUNE_CACHE_DIR"] = str(cache_folder)
    step = _step(case)
    return method and getattr(step, method)()


class Workers:
    """A process for each case. A case that fails is reported, and left out from then on."""

    def __init__(self, cases: list[Case], folder: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.pools = {case: ProcessPoolExecutor(1, context) for case in cases}
        self.folder = folder

    def _start(self, case: Case, method: str | None) -> Future[Any]:
        return self.pools[case].submit(_call, case, method, self.folder / case.variant)

    def _finish(self, case: Case, future: Future[Any]) -> Any:
        if error := future.exception():
            print(f"{case} FAILED: {error.__cause__ or error}", flush=True)
            self.pools.pop(case).shutdown()
            return None
        return future.result()

    def alone(self, case: Case, method: str) -> Any:
        return self._finish(case, self._start(case, method))

    def together(self, method: str | None) -> None:
        for case, future in [(case, self._start(case, method)) for case in self.pools]:
            self._finish(case, future)


def print_first_calls(workers: Workers, passes: tuple[str, ...]) -> None:
    """A variant's cases share their kernels, so it takes one of them."""
    print(f"\n| first call, s | {' | then '.join(passes)} |\n{'|---' * (len(passes) + 1)}|")
    for variant, case in {case.variant: case for case in workers.pools}.items():
        if seconds := workers.alone(case, "first_calls_s"):
            print(f"| {variant} | {' | '.join(f'{value:.1f}' for value in seconds)} |", flush=True)


def print_times(results: dict[Case, Times], passes: str, contestants: tuple[str, ...]) -> None:
    ours = [name for name in contestants if name != FLEX] if FLEX in contestants else []
    heads = [f"{passes}, us", *contestants, *(f"speed of {name} over {FLEX}" for name in ours)]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    speeds: dict[str, list[float]] = {name: [] for name in ours}
    for case, times in results.items():
        for name in ours:
            speeds[name].append(times[passes, FLEX] / times[passes, name])
        cells = [f"{times[passes, name]:.0f}" for name in contestants]
        print(f"| {case} | {' | '.join(cells + [f'{speeds[name][-1]:.2f}' for name in ours])} |")
    print()
    for name, ratios in speeds.items():
        mean = statistics.geometric_mean(ratios)
        print(f"{passes}, {name}: geometric mean {mean:.3f}, {min(ratios):.3f} to {max(ratios):.3f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=[*VARIANTS, *PLAIN_VARIANTS], default=list(VARIANTS))
    parser.add_argument("--heads", nargs="+", choices=list(HEADS), default=list(HEADS))
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--pack", nargs="+", default=[], help="each is timed too, beside the untuned kernels")
    parser.add_argument("--no-peer", action="store_true", help=f"leave out {FLEX}")
    parser.add_argument("--no-backward", action="store_true")
    parser.add_argument("--no-first-call", action="store_true", help="do not time the first calls")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    contestants = (*([] if options.no_peer else [FLEX]), UNTUNED, *options.pack)
    passes = PASSES[:1] if options.no_backward else PASSES
    cases = [
        Case(variant, Sizes(*HEADS[heads], options.tokens), contestants, passes)
        for variant in dict.fromkeys(options.variants)
        for heads in dict.fromkeys(options.heads)
    ]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The processes already fill the cores.
    with tempfile.TemporaryDirectory() as folder:
        workers = Workers(cases, Path(folder))
        workers.together(None)
        print(
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {options.tokens} tokens", flush=True
        )
        if not options.no_first_call:
            print_first_calls(workers, passes)
        workers.together("compile")
        results = {case: times for case in list(workers.pools) if (times := workers.alone(case, "times_us"))}
    for one in passes if results else ():
        print_times(results, one, contestants)
    if len(results) < len(cases):
        sys.exit(f"{len(cases) - len(results)} of {len(cases)} cases failed, and are not in the means")


if __name__ == "__main__":
    main()
