import ctypes
import subprocess
from pathlib import Path

from attune import _runtime

INCLUDE = Path(__file__).parents[2] / "runtime/include"
STRUCTS = {
    "context_desc": _runtime.ContextDesc,
    "plan_desc": _runtime.PlanDesc,
    "plan_info": _runtime.PlanInfo,
    "tensor": _runtime.Tensor,
    "head_values": _runtime.HeadValues,
    "lse": _runtime.Lse,
    "sequences": _runtime.Sequences,
    "kv": _runtime.Kv,
    "launch_args": _runtime.LaunchArgs,
    "append_args": _runtime.AppendArgs,
    "gradients": _runtime.Gradients,
    "merge_args": _runtime.MergeArgs,
    "work_list_args": _runtime.WorkListArgs,
}


def test_structs_and_constants_are_the_headers():
    facts = [f"ATTUNE_{name} == {value}" for name, value in vars(_runtime).items() if type(value) is int]
    facts += [
        f"ATTUNE_SCORE_{name.split('_')[0].upper()} == {bit}" for name, bit in _runtime.SCORE_BITS.items()
    ]
    for name, struct in STRUCTS.items():
        facts.append(f"sizeof(attune_{name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            facts.append(f"offsetof(attune_{name}, {field}) == {getattr(struct, field).offset}")
            facts.append(f"sizeof(((attune_{name}*)0)->{field}) == {ctypes.sizeof(kind)}")
    source = "#include <attune/attune.h>\n" + "".join(
        f'_Static_assert({fact}, "{fact}");\n' for fact in facts
    )
    subprocess.run(["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"], input=source, text=True, check=True)
