"""Stands in for SGLang's compiled kernels, which it imports even where it then uses PyTorch's operations."""


def __getattr__(name):
    # SGLang does without the scalar types if they cannot be imported.
    if name.startswith("__") or name == "scalar_type":
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
