"""Turns what the C API's check finds into an error that names the caller's tensor."""

import re
import warnings

from attune import _runtime
from attune._devices import Device
from attune._geometry import Keys
from attune._options import Options
from attune._settings import settings

# From the words of runtime/index_check.cpp to ours, where an option's name stands for its tensor.
_PHRASES = {
    r"cu_seqlens(\[\d+\]) of the queries or new tokens": r"{cu_seqlens_q}\1",
    r"cu_seqlens(\[\d+\]) of the keys": r"{cu_seqlens_k}\1",
    r"seq_lens\[\d+\] of the keys": "the length that {seqlens_k} gives",
    r"kv_last_page_len(\[\d+\])": r"{kv_last_page_len}\1",
    r"kv_starts(\[\d+\])": r"{starts_k}\1",
    r"tree_mask_offsets(\[\d+\])": r"{tree_mask_offsets}\1",
    r"the number of queries": "the number of queries that {cu_seqlens_q} gives",
    r"the number of keys": "the number of keys that {lengths} gives",
    r"the page id at (\[\d+\])": r"its entry \1 in {page_ids}",
}


def will_check(device: Device) -> bool:
    if settings.check_indices and device.capturing():
        warnings.warn("attune: check_indices has no effect in a captured graph", stacklevel=1)
        return False
    return settings.check_indices


def _names(options: Options) -> dict[str, str]:
    names = {name: name for name in Options.__annotations__}
    names |= dict(pair.split("=") for pair in (options.get("index_names") or "").split())

    def first_given(*choices: str) -> str:
        return next((names[name] for name in choices if options.get(name) is not None), "k")

    names["lengths"] = first_given("seqlens_k", "cu_seqlens_k", "kv_indptr")
    names["page_ids"] = first_given("block_table", "kv_indices")
    return names


def raise_if_bad(plan: _runtime.Plan, args: _runtime.LaunchArgs, keys: Keys, options: Options) -> None:
    """Waits for the last append or launch that used the workspace of `args`."""
    finding = plan.check_result(args)
    if finding is None:
        return
    if options.get("block_table") is not None and "seq_lens" in finding:
        finding += f"; a row of {{block_table}} has room for {args.kv.page_ids_size * keys.tokens} keys"
    for theirs, ours in _PHRASES.items():
        finding = re.sub(theirs, ours, finding)
    raise RuntimeError(f"attune: {finding.format_map(_names(options))}")
