"""Where the target model finds the trees of draft tokens that it verifies."""

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.layers.attention.verify_mask import VerifyMask
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_spec


class Trees:
    """Holds bool [requests, nodes, nodes] at one address, for graphs. EAGLE's drafts are written here."""

    def __init__(self, runner: ModelRunner) -> None:
        self.nodes: int = get_spec().speculative_num_draft_tokens
        # A chain needs only the causal mask.
        self.can_branch: bool = runner.spec_algorithm.is_ngram() or get_spec().speculative_eagle_topk > 1
        self._device = runner.device
        self.reserve(runner.req_to_token_pool.req_to_token.shape[0])

    def reserve(self, requests: int) -> None:
        self.masks = torch.zeros(requests, self.nodes, self.nodes, dtype=torch.bool, device=self._device)
        self.verify_mask = VerifyMask(self.masks.view(-1), TreeMaskMode.QLEN_ONLY, requests, self.can_branch)

    def take(self, batch: ForwardBatch) -> None:
        """Copies in the trees of a drafter that wrote them elsewhere, as NGRAM does."""
        given, nodes = batch.spec_info.custom_mask, self.nodes
        if given.data_ptr() == self.masks.data_ptr():
            return
        # Only a graph's replay has this attribute.
        requests = batch.batch_size - getattr(batch, "num_padding", 0)
        if given.numel() != requests * nodes * nodes:
            # Each request has [nodes, keys], whose last columns are its tree.
            row_ends = (batch.seq_lens[:requests] + nodes).repeat_interleave(nodes).cumsum(0)
            places = row_ends[:, None] + torch.arange(-nodes, 0, device=given.device)
            # A batch that is padded for other ranks has more rows than its mask.
            given = given[places.clamp_(max=given.numel() - 1)]
        self.masks[:requests] = given.view(requests, nodes, nodes)
