"""Attention over listed tokens in float64, and pools of DeepSeek's records."""

import torch
from reference import LSE_BOUND, assert_right, randn

# The fp8 channels, those that share a scale, and the bf16 channels.
RECORDS = {"v3.2": (512, 128, 64), "v4": (448, 64, 64), "v4.1": (512, 32, 0)}


def random_lists(batch, entries, slots):
    """A quarter of the entries are -1, and one is past the pool. No list has slot 0."""
    lists = torch.stack([torch.randperm(slots - 1)[:entries] + 1 for _ in range(batch)]).int()
    lists[torch.rand(batch, entries) < 0.25] = -1
    lists[0, 1] = slots
    return lists


def random_pool(pages, page_size, heads, channels):
    """Slot 0, where a kernel might send the entries that it skips, is NaN."""
    pool = randn(pages, page_size, heads, channels)
    pool[0, 0] = torch.nan
    return pool


def random_records(record, pages, page_size, dtype=torch.float8_e4m3fn):
    """Gives bytes [pages, page size, 1, bytes] with gaps between the pages, and the keys that they hold."""
    narrow_channels, group, tail_channels = RECORDS[record]
    narrow = (torch.randn(pages, page_size, narrow_channels) * 16).to(dtype)
    exponents = torch.randint(-6, -2, (pages, page_size, narrow_channels // group))
    scales = 2.0**exponents
    tail = randn(pages, page_size, tail_channels)
    if record == "v3.2":
        scales *= 1 + torch.rand(scales.shape)
        parts = [torch.cat([part.view(torch.uint8) for part in (narrow, scales, tail)], 2)]
    elif record == "v4":
        rows = torch.cat([narrow.view(torch.uint8), tail.view(torch.uint8)], 2)
        parts = [rows, torch.nn.functional.pad(exponents + 127, (0, 1), value=255).byte()]
    else:
        parts = [torch.cat([narrow.view(torch.uint8), (exponents + 127).byte()], 2)]
    parts[0][0, 0] = 255
    contents = torch.cat([part.flatten(1) for part in parts], 1)
    page_bytes = contents.shape[1]
    pool = torch.full((pages, (page_bytes // 576 + 1) * 576), 255, dtype=torch.uint8)[:, :page_bytes]
    keys = torch.cat([narrow.double() * scales.double().repeat_interleave(group, 2), tail.double()], 2)
    return pool.copy_(contents).view(pages, page_size, 1, -1), keys[:, :, None]


def listed(pool, lists, lengths=None):
    """Each list's rows of [pages, page size, heads, dim]."""
    rows = pool.flatten(0, 1).double()
    lengths = [None] * len(lists) if lengths is None else lengths.tolist()
    used = [slots[:length] for slots, length in zip(lists.long(), lengths, strict=True)]
    return [rows[slots[(slots >= 0) & (slots < len(rows))]] for slots in used]


def attend_as_flash_mla(q, keys, scale, value_channels, sinks=None):
    """Query i of [tokens, heads, dim] sees keys[i], [keys, 1, dim]. Gives O, largest scores and LSE."""
    results = []
    for query, rows in zip(q.double(), keys, strict=True):
        scores = query @ rows[:, 0].T * scale
        lse = scores.logsumexp(1)
        total = lse if sinks is None else torch.logaddexp(lse, sinks.double())
        out = (scores - total[:, None]).exp() @ rows[:, 0, :value_channels]
        results.append((out, scores.amax(1), lse) if len(rows) else (out, lse, -lse))
    return [torch.stack(parts) for parts in zip(*results, strict=True)]


def assert_right_as_flash_mla(out, largest, lse, expected):
    assert_right(out, lse, (expected[0], expected[2]))
    if largest is not None:
        torch.testing.assert_close(largest.double(), expected[1], atol=LSE_BOUND, rtol=0)
