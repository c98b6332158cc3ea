"""Compiles Triton kernels ahead of time for gfx942 and gfx950, for triton_test.cpp. It needs no GPU.

Triton has its own knowledge of the matrix instructions' lane layouts and of the LDS transposes, so these
kernels test the simulator's. Usage: triton_kernels.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

WAVES = 4


@triton.jit  # type: ignore[misc]
def matmul(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, depth: tl.tensor, size: tl.constexpr, step: tl.constexpr
) -> None:
    """C[size, size] = A[size, depth] B[depth, size], all row-major."""
    rows = tl.arange(0, size)
    ks = tl.arange(0, step)
    total = tl.zeros((size, size), tl.float32)
    for first in range(0, depth, step):
        left = tl.load(a + rows[:, None] * depth + (first + ks)[None, :])
        right = tl.load(b + (first + ks)[:, None] * size + rows[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * size + rows[None, :], total)


@triton.jit  # type: ignore[misc]
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    heads: tl.tensor,
    dim: tl.constexpr,
) -> None:
    """Causal attention over [token, head, channel] tensors. A program takes 128 queries of one head."""
    head = tl.program_id(1)
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    channels = tl.arange(0, dim)
    at_rows = (rows[:, None] * heads + head) * dim + channels[None, :]
    query = tl.load(q + at_rows, mask=rows[:, None] < tokens, other=0)
    maximum = tl.full((128,), -float("inf"), tl.float32)
    weight_sum = tl.zeros((128,), tl.float32)
    total = tl.zeros((128, dim), tl.float32)
    for first in range(0, tl.minimum(tokens, tl.program_id(0) * 128 + 128), 64):
        keys = first + tl.arange(0, 64)
        at_keys = (keys[:, None] * heads + head) * dim + channels[None, :]
        key = tl.load(k + at_keys, mask=keys[:, None] < tokens, other=0)
        value = tl.load(v + at_keys, mask=keys[:, None] < tokens, other=0)
        scores = tl.dot(query, tl.trans(key)) * scale
        scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp(scores - new_maximum[:, None])
        decay = tl.exp(maximum - new_maximum)
        weight_sum = weight_sum * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(value.dtype), value, total * decay[:, None])
        maximum = new_maximum
    tl.store(o + at_rows, (total / weight_sum[:, None]).to(query.dtype), mask=rows[:, None] < tokens)


def write(
    path: Path, arch: str, kernel: Any, types: list[str], constants: dict[str, int], rows: int, aligned: int
) -> None:
    """Writes the code object, and beside it the dynamic LDS size and the matrix instructions that it holds.

    The first `aligned` arguments are promised to be multiples of 16.
    """
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    promises = {(index,): [["tt.divisibility", 16]] for index in range(aligned)}
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, promises),
        target=GPUTarget("hip", arch, 64),
        options={"num_warps": WAVES, "matrix_instr_nonkdim": rows},
    )
    instructions = {word for word in compiled.asm["amdgcn"].split() if word.startswith("v_mfma")}
    path.with_suffix(".co").write_bytes(compiled.asm["hsaco"])
    path.with_suffix(".txt").write_text(f"{compiled.metadata.shared} {' '.join(sorted(instructions))}\n")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for arch in ("gfx942", "gfx950"):
        e4m3, e5m2 = ("fp8e4b8", "fp8e5b16") if arch == "gfx942" else ("fp8e4nv", "fp8e5")
        for rows in (16, 32):
            # Triton takes the deepest instruction that fits in a step.
            depths = {"fp16": [256, 512], "bf16": [256, 512], e4m3: [512, 2048], e5m2: [512, 2048]}
            for name, (dtype, sizes) in zip(("f16", "bf16", "e4m3", "e5m2"), depths.items(), strict=True):
                for size in sizes if arch == "gfx950" else sizes[:1]:
                    step = size // rows
                    path = folder / f"matmul-{arch}-{name}-{rows}x{rows}x{step}"
                    types = [f"*{dtype}", f"*{dtype}", "*fp32", "i32"]
                    write(path, arch, matmul, types, {"size": 64, "step": step}, rows, aligned=4)
        for name, dtype, rows in (("f16", "fp16", 16), ("bf16", "bf16", 32)):
            types = [f"*{dtype}"] * 4 + ["fp32", "i32", "i32"]
            write(folder / f"attention-{arch}-{name}", arch, attention, types, {"dim": 128}, rows, aligned=4)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
