"""What a traced function computes with. Numbers have 32 bits, whatever their tensor's type."""

import math
import numbers
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor

from attune._tracing._literals import is_literal

# Kinds, in the order of promotion.
BOOL, INT, FLOAT = range(3)
KIND_NAMES = ("bool", "int", "float")
# The kind and the text's name of each type that the kernels read.
ELEMENTS = {
    torch.bool: (BOOL, "bool"),
    torch.uint8: (INT, "u8"),
    torch.int32: (INT, "i32"),
    torch.int64: (INT, "i64"),
    torch.float16: (FLOAT, "f16"),
    torch.bfloat16: (FLOAT, "bf16"),
    torch.float32: (FLOAT, "f32"),
}
_LEAST_FLOAT, _LARGEST_FLOAT = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).max
_MOST_AXES = 4
_MOST_DEPTH = 256

# The device of the call whose functions are being traced.
tracing_for: ContextVar[torch.device] = ContextVar("tracing_for")
# By their names in PyTorch. _operations.py fills it.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def refuse(what: str, advice: str = "") -> NoReturn:
    raise NotImplementedError(f"attune: a score or mask function cannot use {what}{advice and '; '}{advice}")


class Value:
    """Stands in for a tensor with no axes.

    `op` is an operator or a call of the text, or one of four leaves: a "name", a "constant", a run-time
    "scalar" or a "load". A leaf's `source` is its name, its number or its tensor.
    """

    __slots__ = ("depth", "kind", "op", "operands", "source")
    __array_ufunc__ = None  # NumPy's numbers then leave an operator to this class.
    shape = torch.Size()
    ndim = 0

    def __init__(self, op: str, kind: int, operands: tuple["Value", ...] = (), source: Any = None) -> None:
        self.op, self.kind, self.operands, self.source = op, kind, operands, source
        self.depth: int = 0
        for operand in operands:
            if operand.depth >= self.depth:
                self.depth = operand.depth + 1
        if self.depth > _MOST_DEPTH:
            refuse(f"more than {_MOST_DEPTH} operations")

    @property
    def dtype(self) -> torch.dtype:
        return (torch.bool, torch.int64, torch.float32)[self.kind]

    @property
    def device(self) -> torch.device:
        return tracing_for.get()

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = function.__name__
        if name == "where" and function is not Tensor.where:
            name = "torch.where"  # The method takes its arguments in another order.
        if name == "__getitem__":
            return subscript(*args)
        if name not in OPERATIONS:
            refuse(f"torch.{name}")
        return OPERATIONS[name](*args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"attune: a tensor has no attribute {name!r}")
        refuse(f"Tensor.{name}")

    def __getitem__(self, key: object) -> "Value":
        refuse("a subscript on a score or an index, which has no axes")

    def __bool__(self) -> NoReturn:
        refuse(
            "Python's `if`, `and`, `or`, `not`, `min` or `max` on a score or an index",
            "write torch.where, &, |, ~, torch.minimum or torch.maximum",
        )

    def __index__(self) -> NoReturn:
        refuse("a score or an index as a Python number", "index a tensor, and call torch's functions")

    __int__ = __float__ = __index__


class _Slice(Value):
    """A captured tensor with some of its indices. Its source is the tensor, and an index or None by axis."""

    __slots__ = ()

    def __getitem__(self, key: object) -> Value:
        return subscript(self.source[0], key, self.source[1])

    def __iter__(self) -> Iterator[Value]:
        tensor, indices = self.source
        return (self[constant(index)] for index in range(tensor.shape[_open_axes(indices)[0]]))


def constant(number: bool | int | float) -> Value:
    return Value("constant", kind_of(number), (), number)


def kind_of_dtype(dtype: torch.dtype) -> int:
    if dtype.is_complex:
        refuse(f"the type {dtype}")
    return BOOL if dtype == torch.bool else FLOAT if dtype.is_floating_point else INT


def kind_of(operand: object) -> int:
    if isinstance(operand, Value):
        return operand.kind
    if isinstance(operand, int):
        return BOOL if isinstance(operand, bool) else INT
    if isinstance(operand, float):
        return FLOAT
    if isinstance(operand, Tensor):
        return kind_of_dtype(operand.dtype)
    if isinstance(operand, numbers.Real):
        return INT if isinstance(operand, numbers.Integral) else FLOAT
    raise TypeError(f"attune: a score or mask function needs a number here, not {type(operand).__name__}")


def _number(number: Any, kind: int, written_out: bool) -> Value:
    if kind == BOOL:
        if written_out:
            return constant(bool(number))
        return Value("bool", BOOL, (Value("scalar", INT, (), int(number)),))
    if kind == INT:
        number = int(number)
        if not -(2**31) <= number < 2**31:
            refuse(f"the integer {number}, which does not fit in 32 bits")
    elif math.isnan(number := float(number)):
        refuse("NaN")
    elif abs(number) > _LARGEST_FLOAT:
        return constant(math.copysign(math.inf, number))
    elif abs(number) < _LEAST_FLOAT:
        number = 0.0
    return Value("constant" if written_out else "scalar", kind, (), number)


def lift(operand: Any, least: int = BOOL) -> Value:
    """A Python number takes the kind `least`, if that is above its own."""
    if type(operand) is Value:
        return operand
    if isinstance(operand, _Slice):
        refuse(f"a whole axis of {_name_of(operand.source[0])}", "give an index for each axis")
    if not isinstance(operand, Tensor):
        return _number(operand, max(kind_of(operand), least), is_literal(operand))
    if operand.numel() != 1:
        refuse(f"all of {_name_of(operand)} at once", "give an index for each axis")
    if operand.is_cpu and tracing_for.get().type != "cpu":
        # PyTorch too takes such a tensor for a number.
        _refuse_gradient(operand)
        return _number(operand.item(), max(kind_of(operand), least), written_out=False)
    return _load(operand.reshape(()) if operand.dim() else operand, ())


def convert(value: Value, kind: int) -> Value:
    return value if value.kind == kind else Value(KIND_NAMES[kind], kind, (value,))


def _name_of(tensor: Tensor) -> str:
    """The variable that holds it in the user's function, if one does."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("attune.", "torch.")):
        frame = frame.f_back
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    names = [name for name, value in variables.items() if value is tensor]
    return f"the tensor `{names[-1]}`" if names else f"a captured tensor of shape {list(tensor.shape)}"


def _refuse_gradient(tensor: Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        refuse(
            f"{_name_of(tensor)}, which requires a gradient",
            "detach it, call under torch.no_grad(), or give it to attune.attention as `bias`",
        )


def _load(tensor: Tensor, indices: tuple[Value, ...]) -> Value:
    _refuse_gradient(tensor)
    if len(indices) > _MOST_AXES:
        refuse(f"{_name_of(tensor)}, which has more than {_MOST_AXES} axes")
    return Value("load", kind_of_dtype(tensor.dtype), indices, tensor)


def _open_axes(indices: list[Value | None]) -> list[int]:
    return [axis for axis, index in enumerate(indices) if index is None]


def _index(item: Any, size: int) -> Value:
    if item is None or kind_of(item) != INT:
        refuse("an index that is not an integer")
    if isinstance(item, int) and not -size <= item < size:
        raise IndexError(f"attune: index {item} is outside an axis of size {size}")
    return lift(item)


def subscript(tensor: Tensor, key: Any, given: list[Value | None] | None = None) -> Value:
    """`tensor[key]`, where `key` counts only the axes for which `given` has no index."""
    indices: list[Value | None] = [None] * tensor.dim() if given is None else given.copy()
    axes, items = _open_axes(indices), key if isinstance(key, tuple) else (key,)
    for place, item in enumerate(items):
        if item is Ellipsis:
            items = (*items[:place], *[slice(None)] * (len(axes) + 1 - len(items)), *items[place + 1 :])
            break
    if len(items) > len(axes):
        raise IndexError(f"attune: too many indices for {_name_of(tensor)}, which has {tensor.dim()} axes")
    for axis, item in zip(axes, items, strict=False):
        if not isinstance(item, slice):
            indices[axis] = _index(item, tensor.shape[axis])
        elif item != slice(None):
            tensor = tensor[(*[slice(None)] * axis, item)]
    known = tuple([index for index in indices if index is not None])
    if len(known) < len(indices):
        return _Slice("slice", kind_of(tensor), (), (tensor, indices))
    return _load(tensor, known)
