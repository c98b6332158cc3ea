"""A step's sequences, from vLLM's names to attune's options."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attune import Options


@dataclass(eq=False)
class AttuneMetadata:
    """The fields have the names of vLLM's own back ends, since its wrappers and some models use them."""

    query_start_loc: Tensor  # [requests + 1]. A graph's padding requests have no queries and no keys.
    max_query_len: int
    seq_lens: Tensor  # [requests]
    max_seq_len: int
    block_table: Tensor  # [requests, pages]
    causal: bool = True
    slot_mapping: Tensor | None = None
    num_actual_tokens: int = 0

    @staticmethod
    def example(device: torch.device, causal: bool) -> "AttuneMetadata":
        """One request of one token, to prepare kernels with."""
        offsets = torch.arange(2, dtype=torch.int32, device=device)
        return AttuneMetadata(offsets, 1, offsets[1:], 1, offsets[None, :1], causal)

    def over_cache(self) -> Options:
        return {
            "cu_seqlens_q": self.query_start_loc,
            "max_seqlen_q": self.max_query_len,
            "seqlens_k": self.seq_lens,
            "max_seqlen_k": self.max_seq_len,
            "block_table": self.block_table,
            "causal": self.causal,
        }

    def over_own_tokens(self) -> Options:
        """For keys that are packed as the queries are."""
        queries = self.query_start_loc, self.max_query_len
        return packed(*queries, *queries, self.causal)


def packed(offsets_q: Tensor, longest_q: int, offsets_k: Tensor, longest_k: int, causal: bool) -> Options:
    return {
        "cu_seqlens_q": offsets_q,
        "max_seqlen_q": longest_q,
        "cu_seqlens_k": offsets_k,
        "max_seqlen_k": longest_k,
        "causal": causal,
    }
