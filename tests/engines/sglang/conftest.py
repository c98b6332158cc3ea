"""SGLang reads its environment when it is imported, here and in the processes that the tests start."""

import os
from pathlib import Path

import torch
from environment import CONFINED

os.environ.update(
    CONFINED,
    SGLANG_HOST_IP="127.0.0.1",
    PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
)
ON_A_CPU = {
    "ATTUNE_SIMULATOR": "mi300x",
    "CUDA_VISIBLE_DEVICES": "",
    # Ranks talk over gloo. SGLang would also start PyTorch's NCCL if it found it.
    "SGLANG_NCCL_SO_PATH": "/no/nccl",
    "SGLANG_USE_CPU_ENGINE": "1",
    # The default is compiled for SGLang's own version of PyTorch.
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",
    "TORCHDYNAMO_DISABLE": "1",
    "TRITON_INTERPRET": "1",
}
# The tests of the back end's class use a GPU if there is one. Whole engines always run on the CPU.
if not torch.cuda.is_available():
    os.environ.update(ON_A_CPU)
torch.set_num_threads(1)
