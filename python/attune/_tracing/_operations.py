"""PyTorch's operations on `Value`s, with PyTorch's rules for types, and its names for their arguments."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attune._tracing._values import (
    BOOL,
    FLOAT,
    INT,
    OPERATIONS,
    Value,
    constant,
    convert,
    kind_of,
    kind_of_dtype,
    lift,
    refuse,
)

_Unary = Callable[[Any], Value]
_Binary = Callable[[Any, Any], Value]
_ZERO, _ONE = constant(0), constant(1)
_MOST_EXPONENT = 64  # Of the text's `**`.
_SERIES_BOUND = constant(2**-6)
_PYTHON_TYPES: dict[object, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}


def _pair(first: Any, second: Any, least: int = BOOL) -> tuple[int, tuple[Value, Value]]:
    kind = max(kind_of(first), kind_of(second), least)
    return kind, (lift(first, kind), lift(second, kind))


def _logic(op: str, first: Value, second: Value) -> Value:
    """`and_masks` and `or_masks` begin with a constant that changes nothing."""
    for one, other in ((first, second), (second, first)):
        if one.op == "constant" and one.source == (op == "and"):
            return other
    return Value(op, BOOL, (first, second))


def _arithmetic(op: str, of_bools: str = "", least: int = BOOL, most: int = FLOAT) -> _Binary:
    def apply(input: Any, other: Any) -> Value:
        kind, operands = _pair(input, other, least)
        if kind > most or (kind == BOOL and not of_bools):
            raise TypeError(f"attune: `{op}` cannot take {'a float' if kind else 'two bools'}")
        if kind != BOOL:
            return Value(op, kind, operands)
        return Value("^", BOOL, operands) if of_bools == "^" else _logic(of_bools, *operands)

    return apply


def _comparison(op: str) -> _Binary:
    return lambda input, other: Value(op, BOOL, _pair(input, other)[1])


def _on_bools(operation: _Binary) -> _Binary:
    return lambda input, other: operation(convert(lift(input), BOOL), convert(lift(other), BOOL))


def _of_float(op: str) -> _Unary:
    return lambda input: Value(op, FLOAT, (lift(input, FLOAT),))


def _rounding(of_float: _Unary) -> _Unary:
    return lambda input: of_float(lift(input)) if kind_of(input) == FLOAT else lift(input)


_plus, _minus, _times = _arithmetic("+", "or"), _arithmetic("-"), _arithmetic("*", "and")
_true_divide, _floor_divide, _remainder = _arithmetic("/", least=FLOAT), _arithmetic("//"), _arithmetic("%")
_and, _or = _arithmetic("&", "and", most=INT), _arithmetic("|", "or", most=INT)
_xor = _arithmetic("^", "^", most=INT)
_shift_left, _shift_right = _arithmetic("<<", most=INT), _arithmetic(">>", most=INT)
_minimum, _maximum = _arithmetic("min", "and"), _arithmetic("max", "or")
_less, _equal = _comparison("<"), _comparison("==")
_exp, _exp2, _log, _log2, _sqrt = map(_of_float, ("exp", "exp2", "log", "log2", "sqrt"))
_tanh, _floor = _of_float("tanh"), _of_float("floor")


def _add(input: Any, other: Any, *, alpha: Any = None) -> Value:
    return _plus(input, other if alpha is None else _times(other, alpha))


def _subtract(input: Any, other: Any, *, alpha: Any = None) -> Value:
    return _minus(input, other if alpha is None else _times(other, alpha))


def _multiply(input: Any, other: Any) -> Value:
    """Each use of a captured number is a scalar of its own, so the parser would not find this softcap."""
    product = _times(input, other)
    for cap, tanh in (product.operands, product.operands[::-1]) if product.op == "*" else ():
        if cap.op == "scalar" and tanh.op == "tanh" and tanh.operands[0].op == "/":
            score, divisor = tanh.operands[0].operands
            if divisor.op == "scalar" and divisor.source == cap.source:
                return Value("softcap", FLOAT, (score, cap))
    return product


def _negate(input: Any) -> Value:
    if kind_of(input) == BOOL:
        raise TypeError("attune: `-` cannot take a bool; write ~")
    return Value("negate", kind_of(input), (lift(input),))


def _invert(input: Any) -> Value:
    value = lift(input)
    if value.kind == FLOAT:
        raise TypeError("attune: `~` cannot take a float")
    return Value("not" if value.kind == BOOL else "~", value.kind, (value,))


def _abs(input: Any) -> Value:
    value = lift(input)
    return value if value.kind == BOOL else Value("abs", value.kind, (value,))


def _where(condition: Any, input: Any, other: Any) -> Value:
    kind, branches = _pair(input, other)
    return Value("where", kind, (lift(condition), *branches))


def _clamp(input: Any, min: Any = None, max: Any = None) -> Value:
    raised = lift(input) if min is None else _maximum(input, min)
    return raised if max is None else _minimum(raised, max)


def _extreme(of_two: _Binary) -> Callable[..., Value]:
    def apply(input: Any, other: Any = None) -> Value:
        if other is not None and not isinstance(other, Value | Tensor):
            refuse("torch.min or torch.max along an axis", "to bound a value, write torch.clamp")
        return lift(input) if other is None else of_two(input, other)

    return apply


def _sign(input: Any) -> Value:
    value = lift(input)
    return convert(_minus(convert(_less(_ZERO, value), INT), _less(value, _ZERO)), value.kind)


def _ceil(value: Value) -> Value:
    return _negate(_floor(_negate(value)))


def _truncate(value: Value) -> Value:
    return _where(_less(value, _ZERO), _ceil(value), _floor(value))


def _round(value: Value) -> Value:
    """A tie goes to the even number."""
    below, half = _floor(value), constant(0.5)
    rest, is_odd = _minus(value, below), _equal(_remainder(below, constant(2)), _ONE)
    return _plus(below, _or(_less(half, rest), _and(_equal(rest, half), is_odd)))


def _divide(input: Any, other: Any, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"attune: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode != "trunc":
        return (_floor_divide if rounding_mode else _true_divide)(input, other)
    kind, (a, b) = _pair(input, other)
    if kind == FLOAT:
        return _truncate(_true_divide(a, b))
    size = _floor_divide(_abs(a), _abs(b))
    return _where(_xor(_less(a, _ZERO), _less(b, _ZERO)), _negate(size), size)


def _fmod(input: Any, other: Any) -> Value:
    _, (a, b) = _pair(input, other)
    size = _remainder(_abs(a), _abs(b))
    return _where(_less(a, _ZERO), _negate(size), size)


def _power(input: Any, exponent: Any) -> Value:
    kind = max(kind_of(input), kind_of(exponent), INT)
    if isinstance(exponent, Value | Tensor):
        if isinstance(input, Value | Tensor) or input <= 0 or (kind == INT and input != 2):
            refuse("a power with a varying exponent, unless its base is 2 or a positive Python float")
        power = lift(exponent)
        if kind == INT:
            return _where(_less(power, _ZERO), _ZERO, _shift_left(_ONE, power))
        return _exp2(power if input == 2 else _times(power, _log2(input)))
    base = convert(lift(input), kind)
    if not float(exponent).is_integer():
        return _sqrt(base) if exponent == 0.5 else _exp2(_times(_log2(base), exponent))
    if abs(exponent) > _MOST_EXPONENT or (exponent < 0 and kind == INT):
        refuse(
            f"the exponent {exponent}", f"a whole one goes up to {_MOST_EXPONENT}, and from 0 for an integer"
        )
    if exponent == 0:
        return _where(_equal(base, base), convert(_ONE, kind), _ONE)  # It keeps the tensors that base reads.
    return Value("**", kind, (base, constant(int(exponent))))


def _near_zero(plain: _Unary, second: float, third: float) -> _Unary:
    """`plain` cancels near 0, so there this takes its series, x + second * x^2 + third * x^3."""

    def apply(input: Any) -> Value:
        x = lift(input, FLOAT)
        series = _times(x, _plus(_ONE, _times(x, _plus(constant(second), _times(x, constant(third))))))
        return _where(_less(_abs(x), _SERIES_BOUND), series, plain(x))

    return apply


_expm1 = _near_zero(lambda x: _minus(_exp(x), _ONE), 1 / 2, 1 / 6)
_log1p = _near_zero(lambda x: _log(_plus(_ONE, x)), -1 / 2, 1 / 3)


def _decay(input: Any) -> tuple[Value, Value, Value]:
    """x, whether it is negative, and exp(-|x|), which cannot overflow. `abs` would have no slope at 0."""
    x = lift(input, FLOAT)
    is_negative = _less(x, _ZERO)
    return x, is_negative, _exp(_where(is_negative, x, _negate(x)))


def _sigmoid(input: Any) -> Value:
    _, is_negative, decay = _decay(input)
    return _true_divide(_where(is_negative, decay, _ONE), _plus(_ONE, decay))


def _log_sigmoid(input: Any) -> Value:
    x, is_negative, decay = _decay(input)
    return _minus(_where(is_negative, x, _ZERO), _log1p(decay))


def _relu(input: Any, inplace: bool = False) -> Value:
    if inplace:
        refuse("relu in place")
    value = lift(input)
    return _where(_less(_ZERO, value), value, _ZERO)


def _kind_for(dtype: torch.dtype) -> int:
    dtype = _PYTHON_TYPES.get(dtype, dtype)
    kind = kind_of_dtype(dtype)
    if kind == INT and dtype not in (torch.int32, torch.int64):
        refuse(f"a conversion to {dtype}")
    return kind


def _to(input: Any, *targets: Any, dtype: torch.dtype | None = None, **_placement: Any) -> Any:
    """A device is ignored, and so is the rounding to a narrower float."""
    for target in targets:
        if isinstance(target, Value | Tensor):
            dtype = target.dtype
        elif isinstance(target, torch.dtype) or target in _PYTHON_TYPES:
            dtype = target
        elif isinstance(target, type) or (isinstance(target, str) and target.endswith("Tensor")):
            refuse(f"a conversion to {target}", "give a dtype")
    if dtype is None:
        return input
    if isinstance(input, Tensor):
        return input.to(dtype)
    return convert(lift(input), _kind_for(dtype))


def _filled(input: Any, fill_value: Any, *, dtype: torch.dtype | None = None, **_placement: Any) -> Value:
    kind = kind_of(input) if dtype is None else _kind_for(dtype)
    value = lift(fill_value, kind)
    if value.op == "constant" and kind == BOOL:
        return constant(bool(value.source))
    return convert(value, kind)


def _new_full(input: Any, size: Any, fill_value: Any, **options: Any) -> Value:
    if size not in ((), [], 1, (1,), [1]):
        refuse(f"a new tensor of the size {size}")
    return _filled(input, fill_value, **options)


def _reflected(operation: _Binary) -> _Binary:
    return lambda input, other: operation(other, input)


# Python's name for each operator, and then PyTorch's.
_OPERATORS: dict[str, Callable[..., Value]] = {
    "add add": _add,
    "sub sub subtract": _subtract,
    "mul mul multiply": _multiply,
    "truediv true_divide": _true_divide,
    "floordiv floor_divide": _floor_divide,
    "mod remainder": _remainder,
    "pow pow": _power,
    "and bitwise_and": _and,
    "or bitwise_or": _or,
    "xor bitwise_xor": _xor,
    "lshift bitwise_left_shift": _shift_left,
    "rshift bitwise_right_shift": _shift_right,
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "__lt__ lt less": _less,
    "__le__ le less_equal": _comparison("<="),
    "__gt__ gt greater": _comparison(">"),
    "__ge__ ge greater_equal": _comparison(">="),
    "__eq__ eq": _equal,
    "__ne__ ne not_equal": _comparison("!="),
    "__neg__ neg negative": _negate,
    "__invert__ bitwise_not": _invert,
    "__abs__ abs absolute": _abs,
    "__pos__ positive clone contiguous squeeze": lambda input, *_, **__: lift(input),
    "logical_and": _on_bools(_and),
    "logical_or": _on_bools(_or),
    "logical_xor": _on_bools(_xor),
    "logical_not": lambda input: _invert(convert(lift(input), BOOL)),
    "div divide": _divide,
    "fmod": _fmod,
    "minimum": _minimum,
    "maximum": _maximum,
    "min": _extreme(_minimum),
    "max": _extreme(_maximum),
    "clamp clip": _clamp,
    "clamp_min": lambda input, min: _maximum(input, min),
    "clamp_max": lambda input, max: _minimum(input, max),
    "where": lambda input, condition, other: _where(condition, input, other),
    "masked_fill": lambda input, mask, value: _where(mask, _filled(input, value), input),
    "sign sgn": _sign,
    "floor": _rounding(_floor),
    "ceil": _rounding(_ceil),
    "trunc fix": _rounding(_truncate),
    "round": _rounding(_round),
    "square": lambda input: _power(input, 2),
    "reciprocal": partial(_true_divide, _ONE),
    "sqrt": _sqrt,
    "rsqrt": lambda input: _true_divide(_ONE, _sqrt(input)),
    "exp": _exp,
    "exp2 special_exp2": _exp2,
    "expm1": _expm1,
    "log": _log,
    "log2": _log2,
    "log10": lambda input: _times(_log2(input), constant(math.log10(2))),
    "log1p": _log1p,
    "tanh": _tanh,
    "sigmoid special_expit": _sigmoid,
    "log_sigmoid": _log_sigmoid,
    "relu": _relu,
    "silu": lambda input, inplace=False: refuse("silu in place")
    if inplace
    else _times(input, _sigmoid(input)),
    "to type type_as": _to,
    "bool": partial(_to, dtype=torch.bool),
    "int long": partial(_to, dtype=torch.int32),
    "float double half bfloat16": partial(_to, dtype=torch.float32),
    "full_like": _filled,
    "zeros_like": partial(_filled, fill_value=_ZERO),
    "ones_like": partial(_filled, fill_value=_ONE),
    "new_full": _new_full,
    "new_zeros": partial(_new_full, fill_value=_ZERO),
    "new_ones": partial(_new_full, fill_value=_ONE),
    "new_tensor": _filled,
}


def _named(name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation` as a method, which refuses by name the arguments that only PyTorch's takes."""

    def apply(*arguments: Any, **keywords: Any) -> Any:
        try:
            return operation(*arguments, **keywords)
        except TypeError:
            try:
                inspect.signature(operation).bind(*arguments, **keywords)
            except TypeError as mismatch:
                refuse(f"`{name}` with these arguments ({mismatch})")
            raise

    return apply


def _install() -> None:
    for names, operation in _OPERATORS.items():
        operator, *functions = names.split()
        OPERATIONS.update(dict.fromkeys((f"__{operator}__", *functions), operation))
        OPERATIONS[f"__r{operator}__"] = _reflected(operation)
    for names, operation in _OTHERS.items():
        OPERATIONS.update(dict.fromkeys(names.split(), operation))
    for name, operation in OPERATIONS.items():
        OPERATIONS[name] = _named(name, operation)
        setattr(Value, name, OPERATIONS[name])
    OPERATIONS["torch.where"] = _named("where", _where)


_install()
