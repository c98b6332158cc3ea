"""Times vLLM's steps through attune and through other back ends, on Qwen3-8B's geometry with dummy weights.

Each back end has a process of its own, with vLLM's default compilation and graphs, and 40 GiB of the GPU.
They start together, and then take turns at each batch. A time is the wall time of whole engine steps:
scheduling, the model and sampling.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "torch_dtype": "bfloat16",
}
# The prompts' lengths.
BATCHES = {
    "1 x 1K": [1024],
    "1 x 32K": [32768],
    "16 x 8K": [8192] * 16,
    "64 x 2K": [2048] * 64,
    "256 x 384": [384] * 256,
    "1 x 32K and 31 x 1K": [32768] + [1024] * 31,
}
WARM_UP_STEPS, ROUNDS, STEPS_IN_A_ROUND = 8, 5, 16
CACHE_BYTES = 22 << 30

# In a back end's process, its vllm.LLM.
llm: Any = None


class Times(NamedTuple):
    prefill_ms: float  # Until every request has a token. The earlier ones decode meanwhile.
    decode_ms: list[float]  # A step's mean time in each round.


def time_batch(lengths: list[int]) -> Times:
    from vllm import SamplingParams

    engine, tokens = llm.llm_engine, random.Random(0)
    greedy = SamplingParams(temperature=0, max_tokens=1024, ignore_eos=True, detokenize=False)
    names = [str(index) for index in range(len(lengths))]
    for name, length in zip(names, lengths, strict=True):
        engine.add_request(name, {"prompt_token_ids": tokens.choices(range(10000), k=length)}, greedy)

    start, waiting = time.perf_counter(), set(names)
    while waiting:
        waiting -= {output.request_id for output in engine.step()}
    prefill_ms = 1e3 * (time.perf_counter() - start)

    def decode(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            while not (outputs := engine.step()):
                pass
            if len(outputs) != len(lengths):
                raise RuntimeError("A step left out a request. The cache may be too small.")
        return 1e3 * (time.perf_counter() - start) / steps

    decode(WARM_UP_STEPS)
    times = Times(prefill_ms, [decode(STEPS_IN_A_ROUND) for _ in range(ROUNDS)])
    engine.abort_request(names)
    # The engine runs a step ahead.
    engine.step()
    return times


def start_engine(backend: str, numerics: str, folder: str) -> None:
    global llm
    os.environ.update(
        VLLM_BATCH_INVARIANT=str(int(numerics == "invariant")),
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        VLLM_NO_USAGE_STATS="1",
    )
    from vllm import LLM

    llm = LLM(
        folder,
        attention_backend=backend,
        load_format="dummy",
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_num_seqs=256,
        max_num_batched_tokens=8192,
        kv_cache_memory_bytes=CACHE_BYTES,
        # This is only checked against the free memory.
        gpu_memory_utilization=0.1,
        compilation_config={"cudagraph_capture_sizes": sorted({len(batch) for batch in BATCHES.values()})},
    )
    graphs = llm.llm_engine.vllm_config.compilation_config.cudagraph_mode
    if not graphs.has_full_cudagraphs():
        raise RuntimeError(f"{backend} decodes with {graphs}, and not in full graphs")
    # Whatever is compiled on first use is not timed.
    time_batch([8192, 1024, 16])


def compare(backends: list[str], numerics: str, folder: str) -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in backends}
        for start in [
            process.submit(start_engine, name, numerics, folder) for name, process in processes.items()
        ]:
            start.result()
        print(
            f"\n{numerics} numerics, in ms: a decode step, as the median (range) of the rounds; the prefill"
        )
        print("| requests |", " | ".join(backends), "|")
        for batch, lengths in BATCHES.items():
            times = (process.submit(time_batch, lengths).result() for process in processes.values())
            cells = [
                f"{statistics.median(decode):.2f} ({min(decode):.2f} to {max(decode):.2f}); {prefill:.0f}"
                for prefill, decode in times
            ]
            print(f"| {batch} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["ATTUNE", "TRITON_ATTN"])
    parser.add_argument("--numerics", nargs="+", choices=["fast", "invariant"], default=["fast", "invariant"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(QWEN3_8B))
        for numerics in arguments.numerics:
            compare(arguments.backends, numerics, folder)


if __name__ == "__main__":
    main()
