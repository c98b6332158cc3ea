"""Writes traced values as text, and numbers the tensors and scalars that the text names."""

from torch import Tensor

from attune._options import Options
from attune._tracing._values import BOOL, ELEMENTS, FLOAT, INT, Value, refuse

_MOST_TENSORS = 8
_MOST_SCALARS = 8  # Of each kind.
# A part of a function gets a name at every multiple of this depth, to stay within the parser's nesting.
_NAMED_DEPTH = 12

_INFIXES = {
    op: level
    for level, ops in enumerate(
        ("or", "and", "", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %")
    )
    for op in ops.split()
}
_NOT, _COMPARISON, _SIGN, _POWER, _ATOM = 2, 3, 10, 11, 12
_PREFIXES = {"not": ("not ", _NOT), "negate": ("-", _SIGN), "~": ("~", _SIGN)}

_Phrase = tuple[str, int, int]  # Text, how tightly it binds, and its depth.


def _count_uses(value: Value, uses: dict[int, int], scalars: dict[int, list[Value]]) -> None:
    uses[id(value)] = count = uses.get(id(value), 0) + 1
    if count == 1:
        if value.op == "scalar":
            scalars[value.kind].append(value)
        for operand in value.operands:
            _count_uses(operand, uses, scalars)


def _number_scalars(scalars: list[Value], letter: str, names: dict[int, str]) -> list[int | float]:
    """Each has a place of its own, so that the text is the same when two happen to be equal.

    If there are too many for that, equal ones share a place, and those that still have none are constants.
    """
    numbers: list[int | float] = []
    shares = len(scalars) > _MOST_SCALARS
    for scalar in scalars:
        if shares and scalar.source in numbers:
            names[id(scalar)] = f"{letter}{numbers.index(scalar.source)}"
        elif len(numbers) < _MOST_SCALARS:
            names[id(scalar)] = f"{letter}{len(numbers)}"
            numbers.append(scalar.source)
    return numbers


def _constant(value: Value) -> _Phrase:
    text = repr(value.source).lower() if value.kind == BOOL else repr(value.source)
    return text, _SIGN if text[0] == "-" else _ATOM, 0


def _bound(phrase: _Phrase, level: int) -> str:
    return phrase[0] if phrase[1] >= level else f"({phrase[0]})"


class _Writer:
    def __init__(self, results: list[Value]) -> None:
        self._uses: dict[int, int] = {}
        scalars: dict[int, list[Value]] = {INT: [], FLOAT: []}
        for result in results:
            _count_uses(result, self._uses, scalars)
        self._scalar_names: dict[int, str] = {}
        self.ints = _number_scalars(scalars[INT], "i", self._scalar_names)
        self.floats = _number_scalars(scalars[FLOAT], "f", self._scalar_names)
        self.tensors: list[Tensor] = []
        self._tensor_names: dict[object, str] = {}
        self._definitions: list[str] = []
        self._defined: dict[int, _Phrase] = {}

    def function(self, result: Value) -> str:
        self._definitions, self._defined = [], {}
        text = self._phrase(result)[0]
        return "; ".join([*self._definitions, text])

    def _tensor_name(self, load: Value) -> str:
        tensor: Tensor = load.source
        # Each use of `table[0]` is another object.
        view = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if view not in self._tensor_names:
            if len(self.tensors) == _MOST_TENSORS:
                refuse(f"more than {_MOST_TENSORS} captured tensors, counting both functions")
            if tensor.dtype not in ELEMENTS:
                tensor = tensor.float() if load.kind == FLOAT else tensor.int()
            self._tensor_names[view] = f"t{len(self.tensors)}_{ELEMENTS[tensor.dtype][1]}"
            self.tensors.append(tensor.detach() if tensor.requires_grad else tensor)
        return self._tensor_names[view]

    def _operation(self, value: Value) -> _Phrase:
        op, parts = value.op, [self._phrase(operand) for operand in value.operands]
        depth = 1 + max([part[2] for part in parts], default=0)
        if op in _INFIXES:
            level = _INFIXES[op]
            left = _bound(parts[0], level + (level == _COMPARISON))
            return f"{left} {op} {_bound(parts[1], level + 1)}", level, depth
        if op in _PREFIXES:
            prefix, level = _PREFIXES[op]
            return prefix + _bound(parts[0], level + 1), level, depth
        if op == "**":
            return f"{_bound(parts[0], _ATOM)} ** {parts[1][0]}", _POWER, depth
        listed = ", ".join([part[0] for part in parts])
        return f"{self._tensor_name(value)}[{listed}]" if op == "load" else f"{op}({listed})", _ATOM, depth

    def _phrase(self, value: Value) -> _Phrase:
        if value.op == "name":
            return value.source, _ATOM, 0
        if value.op == "scalar" and id(value) in self._scalar_names:
            return self._scalar_names[id(value)], _ATOM, 0
        if value.op in ("constant", "scalar"):
            return _constant(value)
        if id(value) in self._defined:
            return self._defined[id(value)]
        phrase = self._operation(value)
        if self._uses[id(value)] > 1 or phrase[2] == _NAMED_DEPTH:
            name = f"x{len(self._definitions)}"
            self._definitions.append(f"{name} = {phrase[0]}")
            phrase = self._defined[id(value)] = name, _ATOM, 0
        return phrase


def write(score: Value | None, mask: Value | None) -> Options:
    writer = _Writer([result for result in (score, mask) if result is not None])
    options: Options = {}
    if score is not None:
        options["score_mod"] = writer.function(score)
    if mask is not None:
        options["mask_mod"] = writer.function(mask)
    if writer.tensors:
        options["captured"] = writer.tensors
    if writer.floats:
        options["floats"] = writer.floats
    if writer.ints:
        options["ints"] = list(map(int, writer.ints))
    return options
