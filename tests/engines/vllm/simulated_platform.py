"""A vLLM platform on which the GPU model runner works on CPU tensors, and attune on a simulated MI300X.

vLLM's own CPU platform ignores the named back end and needs a compiled extension. Here the runner's Triton
kernels are interpreted, and the model's other operations are PyTorch's.

vLLM loads this module while it imports its own, so most imports must wait.
"""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability

MI300X = DeviceCapability(9, 4)


def _greedy(logits, *_, **__):
    return logits.argmax(-1)


def _log_probabilities(logits, token_ids):
    return logits.float().log_softmax(-1).gather(1, token_ids.long())


def _weigh_rank(out, lses, rank, *_, **__):
    lse = lses.logsumexp(0)
    return (out * (lses[rank] - lse).exp().nan_to_num(0)[..., None]).to(out.dtype), lse


class SimulatedPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None

    @classmethod
    def register_triton_kernel_overrides(cls):
        from vllm.model_executor.determinism import batch_invariant
        from vllm.v1.attention.ops import dcp
        from vllm.v1.worker.gpu.sample import logprob, sampler

        # Interpreting these would take most of the time.
        sampler.gumbel_sample = _greedy
        logprob.compute_token_logprobs = _log_probabilities
        # The interpreter cannot run these.
        dcp.correct_attn_out = _weigh_rank
        batch_invariant.enable_batch_invariant_mode = lambda: None

    @classmethod
    def check_and_update_config(cls, vllm_config):
        """The base class would also turn off chunked prefill and prefix caching for MLA."""
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.compilation_config.cudagraph_capture_sizes = []
        vllm_config.compilation_config.custom_ops = ["none"]

    @classmethod
    def fp8_dtype(cls):
        return torch.float8_e4m3fnuz

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        """Asks a named back end what the ROCm platform would."""
        validate = selected_backend.get_class().validate_configuration
        if reasons := validate(device_capability=MI300X, **attn_selector_config._asdict()):
            raise ValueError(f"{selected_backend.name} is not valid: {reasons}")
        return selected_backend.get_path()

    @classmethod
    def get_mla_prefill_backend_cls(cls, mla_selector_config):
        """A GPU's platform is not asked if the config names one."""
        from vllm.config import get_current_vllm_config

        backend = get_current_vllm_config().attention_config.mla_prefill_backend.get_class()
        assert not backend.validate_configuration(MI300X, mla_selector_config)
        return backend
