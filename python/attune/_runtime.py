"""attune.h through ctypes. Names are the header's, less their prefix."""

import ctypes
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from ctypes import byref, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

DTYPE_BF16, DTYPE_FP16, DTYPE_E4M3FN, DTYPE_E4M3FNUZ, DTYPE_FP32 = 1, 2, 3, 4, 5
KV_PACKED, KV_PAGED, KV_VECTORIZED = 0, 1, 2
MASK_CAUSAL, MASK_WINDOW, MASK_TOP_LEFT, MASK_KEYS, MASK_TREE = 1, 2, 4, 8, 16
NUMERICS_FAST, NUMERICS_INVARIANT = 0, 1
OPTION_V_IN_K, OPTION_KV_STARTS, OPTION_CHECK_INDICES, OPTION_BACKWARD = 1, 2, 4, 8
INVALID_ARGUMENT, INVALID_PACK, NO_KERNEL, UNSUPPORTED, BAD_INDEX = 1, 2, 4, 7, 9

LIBRARY_PATH = Path(os.environ.get("ATTUNE_LIBRARY") or Path(__file__).with_name("libattune.so"))
_library = ctypes.CDLL(str(LIBRARY_PATH))
_library.attune_last_error.restype = _library.attune_version.restype = c_char_p
if not hasattr(_library, "attune_backward"):
    raise ImportError(f"attune: {LIBRARY_PATH} is from an older attune than this package")
_library.attune_private_call_field.restype = c_char_p


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class _Sized(ctypes.Structure):
    def __init__(self, **values: Any) -> None:
        super().__init__(ctypes.sizeof(self), **values)


class ContextDesc(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_char_p, "device pack_path"),
        (c_void_p, "pack_data"),
        (c_size_t, "pack_bytes"),
        (c_void_p, "stream"),
    )


class PlanDesc(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_int32, "dtype kv_dtype head_dim head_dim_v heads_q heads_kv kv page_size"),
        (c_int32, "mask window_left window_right sink_tokens chunk score bias_dtype numerics options"),
        (c_int32, "max_batch max_seqlen_q max_seqlen_kv max_tokens_q splits"),
        (c_void_p, "stream"),
    )


class PlanInfo(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_uint64, "workspace_bytes"),
        (c_int32, "match measured splits reserved"),
        (c_char_p, "description contract"),
        (c_uint64, "work_list_bytes least_workspace_bytes"),
    )


class _CallField(NamedTuple):
    path: list[str]  # Through the nested structs.
    kind: Any
    score_bit: int


def _read_call_fields() -> Iterator[_CallField]:
    """The library's table of attune_launch_args, from runtime/call.cpp."""
    kinds = {b"i": c_int32, b"q": c_int64, b"Q": c_uint64, b"f": c_float, b"P": c_void_p}
    code, bit = c_char(), c_int32()
    for index in itertools.count():
        if not (path := _library.attune_private_call_field(c_size_t(index), byref(code), byref(bit))):
            return
        yield _CallField(path.decode().split("."), kinds[code.value], bit.value)


@functools.cache
def _struct(*members: tuple[str, Any]) -> Any:
    """Structs with the same members are one type, so that one tensor's description fits another's place."""
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


def _members(fields: Iterable[_CallField], depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, group in itertools.groupby(fields, lambda field: field.path[depth]):
        first, *rest = group
        nested = len(first.path) > depth + 1
        yield name, _struct(*_members([first, *rest], depth + 1)) if nested else first.kind


_CALL_FIELDS = list(_read_call_fields())
# By the name that each feature has among the call's fields, and among the options.
SCORE_BITS = {field.path[0]: field.score_bit for field in _CALL_FIELDS if field.score_bit}
SCALAR_FEATURES = [field.path[0] for field in _CALL_FIELDS if field.score_bit and field.kind is c_float]


class LaunchArgs(_Sized):
    _fields_ = tuple(_members(_CALL_FIELDS))


_PARTS: dict[str, type[ctypes.Structure]] = dict(_members(_CALL_FIELDS))
Tensor, HeadValues, Lse, Sequences, Kv = (_PARTS[name] for name in ("q", "q_descale", "lse", "queries", "kv"))


class AppendArgs(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_void_p, "stream"),
        (c_int32, "batch reserved"),
        (Tensor, "new_k new_v"),
        (Sequences, "new_tokens"),
        (Kv, "kv"),
        (c_void_p, "workspace"),
        (c_uint64, "workspace_bytes"),
    )


class Gradients(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (Tensor, "d_o"),
        (Lse, "d_lse"),
        (Tensor, "d_q d_k d_v"),
        (c_void_p, "d_sinks"),
        (Tensor, "d_bias"),
        (Lse, "delta"),
    )


class MergeArgs(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_void_p, "stream"),
        (c_int32, "batch tokens"),
        (Tensor, "o_a"),
        (Lse, "lse_a"),
        (Tensor, "o_b"),
        (Lse, "lse_b"),
        (Tensor, "o"),
        (Lse, "lse"),
    )


class WorkListArgs(_Sized):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_void_p, "stream"),
        (c_int32, "batch reserved"),
        (Sequences, "queries keys"),
        (c_void_p, "kv_starts kv_indptr kv_last_page_len work_list"),
        (c_uint64, "work_list_bytes"),
    )


class InvalidPackError(RuntimeError):
    """The pack is unreadable, damaged, or of another version."""


class NoKernelError(RuntimeError):
    """No pack has this kind of attention."""


_ERRORS: dict[int, type[Exception]] = {
    INVALID_ARGUMENT: ValueError,
    INVALID_PACK: InvalidPackError,
    NO_KERNEL: NoKernelError,
    UNSUPPORTED: NotImplementedError,
}


def _last_error() -> str:
    return str(_library.attune_last_error().decode(errors="replace"))


def _check(status: int) -> None:
    if status != 0:
        raise _ERRORS.get(status, RuntimeError)(f"attune: {_last_error()}")


def _text(function: Any, argument: Any) -> str:
    text = c_char_p()
    _check(function(argument, byref(text)))
    return (text.value or b"").decode()


def version() -> str:
    return str(_library.attune_version().decode())


def device_arch(device: str) -> str:
    return _text(_library.attune_device_arch, device.encode())


def problem_name(desc: PlanDesc) -> str:
    return _text(_library.attune_problem_name, byref(desc))


class Context:
    """A pack on a device, with its kernels loaded. Graphs may hold them, so it is never destroyed."""

    def __init__(self, device: str, pack: Path, stream: int) -> None:
        self.handle = c_void_p()
        desc = ContextDesc(device=device.encode(), pack_path=bytes(pack), stream=stream)
        _check(_library.attune_context_create(byref(desc), byref(self.handle)))
        _check(_library.attune_context_warm_up(self.handle, c_void_p(stream)))


class Plan:
    def __init__(self, context: Context, desc: PlanDesc) -> None:
        self._handle = c_void_p()
        _check(_library.attune_plan_create(context.handle, byref(desc), byref(self._handle)))
        info = PlanInfo()
        _check(_library.attune_plan_get_info(self._handle, byref(info)))
        self.desc = desc
        self.workspace_bytes: int = info.workspace_bytes
        self.least_workspace_bytes: int = info.least_workspace_bytes
        self.splits: int = info.splits
        self.work_list_bytes: int = info.work_list_bytes
        self.description: str = info.description.decode()

    def launch(self, args: LaunchArgs) -> None:
        _check(_library.attune_launch(self._handle, byref(args)))

    def backward(self, args: LaunchArgs, gradients: Gradients) -> None:
        _check(_library.attune_backward(self._handle, byref(args), byref(gradients)))

    def merge(self, args: MergeArgs) -> None:
        _check(_library.attune_merge(self._handle, byref(args)))

    def build_work_list(self, args: WorkListArgs) -> None:
        _check(_library.attune_build_work_list(self._handle, byref(args)))

    def append(self, args: AppendArgs) -> None:
        _check(_library.attune_append(self._handle, byref(args)))

    def check_result(self, args: LaunchArgs) -> str | None:
        """What is wrong with the first bad index, if there is one."""
        stream, workspace = c_void_p(args.stream), c_void_p(args.workspace)
        status = _library.attune_check_result(self._handle, stream, workspace, args.batch)
        if status == BAD_INDEX:
            return _last_error()
        _check(status)
        return None
