"""Turns what the C API's check finds into an error that names the caller's tensor."""

import re
import warnings
from typing import NoReturn

from torch import Tensor

from attune._devices import Device
from attune._options import Options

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
    r"the length of its second list": "the length that {second_lengths} gives",
    r"the entry (\[\d+\]) of its second list": r"its entry \1 in {second_lists}",
}


def can_check(device: Device) -> bool:
    if capturing := device.capturing():
        warnings.warn("attune: check_indices has no effect in a captured graph", stacklevel=1)
    return not capturing


def _names(options: Options) -> dict[str, str]:
    names = {name: name for name in Options.__annotations__}
    names |= dict(pair.split("=") for pair in (options.get("index_names") or "").split())

    def first_given(*choices: str) -> str:
        return next((names[name] for name in choices if options.get(name) is not None), "k")

    names["lengths"] = first_given("seqlens_k", "cu_seqlens_k", "kv_indptr")
    names["page_ids"] = first_given("block_table", "kv_indices", "token_lists")
    return names


def raise_finding(finding: str, options: Options, table_row_keys: int) -> NoReturn:
    if options.get("block_table") is not None and "seq_lens" in finding:
        finding += f"; a row of {{block_table}} has room for {table_row_keys} keys"
    elif (lists := options.get("token_lists")) is not None and "seq_lens" in finding:
        finding += f"; a row of {{token_lists}} has {lists.shape[1]} entries"
    for theirs, ours in _PHRASES.items():
        finding = re.sub(theirs, ours, finding)
    raise RuntimeError(f"attune: {finding.format_map(_names(options))}")


def check_slots(slots: Tensor, pool_slots: int) -> None:
    """A negative slot is padding, and no fault."""
    for index in (slots >= pool_slots).nonzero().flatten()[:1].tolist():
        raise RuntimeError(
            f"attune: slots[{index}] is {int(slots[index])}, and the pool has {pool_slots} slots"
        )
