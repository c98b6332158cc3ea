"""Tells a number that is written in a function from one that the function has captured.

The first becomes a constant in the kernel, and the second an argument. A wrong guess costs speed or a
compilation, and never changes a result.
"""

import dis
import functools
import sys
from types import CodeType, FrameType

_RELAYS = (
    "attune._tracing",
    "torch._tensor",
    "torch.nn.functional",
    "torch.overrides",
    "torch.utils._device",
)
_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
# These only pass their operands on to the next instruction.
_PREPARATIONS = ("BUILD_TUPLE", "PRECALL")
_LEAVE_THE_STACK = ("EXTENDED_ARG", "KW_NAMES", "NOP")


@functools.lru_cache(1024)
def _literals_by_offset(code: CodeType) -> dict[int, list[object]]:
    """The literals that the instruction at each offset takes, also by way of a local variable.

    All of `code.co_consts` would not do: a captured offset would be a constant whenever it equalled one.
    """
    instructions = list(dis.get_instructions(code))
    ends = [instruction.offset for instruction in instructions[1:]] + [len(code.co_code)]
    literals: dict[int, list[object]] = {}
    on_stack: list[tuple[int, object]] = []
    in_variables: dict[str, list[object]] = {}
    passed_on: list[object] = []
    depth = 0
    for instruction, end in zip(instructions, ends, strict=True):
        if instruction.opname in _LEAVE_THE_STACK:
            continue
        depth += dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        taken, passed_on = passed_on, []
        while on_stack and on_stack[-1][0] >= depth:
            taken.append(on_stack.pop()[1])
        operand = instruction.argval
        if instruction.opname in _LOADS and isinstance(operand, int | float):
            on_stack.append((depth, operand))
        elif instruction.opname.startswith("LOAD_FAST"):
            # From Python 3.13 on, one instruction may load two.
            names = operand if isinstance(operand, tuple) else (operand,)
            for place, name in enumerate(names, depth + 1 - len(names)):
                on_stack += [(place, literal) for literal in in_variables.get(name, ())]
        elif instruction.opname in _PREPARATIONS:
            passed_on = list(taken)
        elif instruction.opname == "STORE_FAST":
            in_variables[operand] = taken
        literals.update(dict.fromkeys(range(instruction.offset, end, 2), taken))
    return literals


def is_literal(number: object) -> bool:
    """Whether the user's operation that is under way has this operand written out."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_RELAYS):
        frame = frame.f_back
    return frame is not None and number in _literals_by_offset(frame.f_code).get(frame.f_lasti, ())
