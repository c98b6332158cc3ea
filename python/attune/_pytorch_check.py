"""Importing this checks the user's PyTorch, which the wheel does not ask pip for."""

import re

_OLDEST = (2, 7)
_NEEDS = f"attune needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later"
_ADVICE = "Install the build for your GPU, from https://pytorch.org/get-started."

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(f"{_NEEDS}, and none is installed. {_ADVICE}", name="torch") from None

# Only two numbers count. ROCm's images have versions such as 2.7.0a0+git3a58512, which sort before 2.7.
if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
    raise ImportError(f"{_NEEDS}, and found {torch.__version__}. {_ADVICE}")
