"""Runs vLLM in this process, and watches what it asks of attune."""

import gc
from contextlib import contextmanager
from unittest import mock

from log_probabilities import Answer
from reference import HAS_GPU
from vllm import LLM, SamplingParams
from vllm.v1.worker.utils import AttentionGroup

import attune
from attune import _plans

CANDIDATES = 20
# The simulator copies a whole cache for each call, so that is small.
SMALL = {"kv_cache_memory_bytes": 4 << 20, "max_model_len": 512, "max_num_seqs": 4, "block_size": 16}


@contextmanager
def no_new_kernels():
    with mock.patch.object(_plans, "LoadedPack", side_effect=AssertionError("a step loaded a kernel")):
        yield


@contextmanager
def new_plans():
    """Gives a list that gets the description of each plan that is made."""
    descriptions, make = [], attune.Plan

    def watched(*tensors, **options):
        plan = make(*tensors, **options)
        descriptions.append(plan.description)
        return plan

    with mock.patch.object(attune, "Plan", watched):
        yield descriptions


class Engine:
    def __init__(self, llm):
        self.llm = llm
        # For each step, the queries and the keys of each request.
        self.steps = []
        self.cached_tokens = 0

    def generate(self, prompts, tokens=6):
        build = AttentionGroup.build_metadata

        def watched(group, step, *arguments, **keywords):
            pairs = zip(step.query_start_loc.diff().tolist(), step.seq_lens.tolist(), strict=True)
            if (lengths := [pair for pair in pairs if pair[0]]) not in self.steps[-1:]:
                self.steps.append(lengths)
            return build(group, step, *arguments, **keywords)

        greedy = SamplingParams(
            temperature=0, max_tokens=tokens, logprobs=CANDIDATES, ignore_eos=True, detokenize=False
        )
        with no_new_kernels(), mock.patch.object(AttentionGroup, "build_metadata", watched):
            results = self.llm.generate(
                [{"prompt_token_ids": ids} for ids in prompts], greedy, use_tqdm=False
            )
        self.cached_tokens += sum(result.num_cached_tokens for result in results)
        return [_answer(result) for result in results]

    def assert_mixed_and_chunked(self):
        """A step had a decode beside a later chunk of a prompt."""
        assert any(
            any(queries == 1 for queries, _ in step) and any(1 < queries < keys for queries, keys in step)
            for step in self.steps
        ), self.steps


def _answer(result):
    (output,) = result.outputs
    candidates = [{token: value.logprob for token, value in row.items()} for row in output.logprobs]
    return Answer(list(result.prompt_token_ids), list(output.token_ids), candidates)


@contextmanager
def serve(checkpoint, **arguments):
    defaults = {"attention_backend": "ATTUNE", "skip_tokenizer_init": True, "enforce_eager": not HAS_GPU}
    if HAS_GPU:
        defaults["gpu_memory_utilization"] = 0.05
    # An engine that failed to start destroys the process groups whenever it is collected.
    gc.collect()
    llm = LLM(checkpoint, **defaults | SMALL | arguments)
    try:
        yield Engine(llm)
    finally:
        llm.llm_engine.engine_core.shutdown()
