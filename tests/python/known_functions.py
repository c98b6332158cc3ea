"""Well-known attention variants, as they are written for PyTorch's FlexAttention.

Each takes the batch, the query heads and the tokens, and gives a score_mod and a mask_mod.
"""

import math

import torch
from torch.nn.attention.flex_attention import and_masks, or_masks

WINDOW = 40


def causal_mask(b, h, q_idx, kv_idx):
    return q_idx >= kv_idx


def window_mask(b, h, q_idx, kv_idx):
    return q_idx - kv_idx <= WINDOW


def causal(batch, heads, tokens):
    return None, causal_mask


def sliding_window(batch, heads, tokens):
    return None, and_masks(causal_mask, window_mask)


def prefix_lm(batch, heads, tokens):
    prefix_length = torch.randint(tokens, (batch,))
    return None, or_masks(lambda b, h, q_idx, kv_idx: kv_idx < prefix_length[b], causal_mask)


def documents(batch, heads, tokens):
    document_id = (torch.rand(batch, tokens) < 3 / tokens).cumsum(1)

    def same_document(b, h, q_idx, kv_idx):
        return document_id[b][q_idx] == document_id[b][kv_idx]

    return None, and_masks(same_document, causal_mask)


def window_in_documents(batch, heads, tokens):
    """An inner mask sees places that count from the document's first token."""
    starts = torch.tensor([0, tokens // 5, tokens // 2], dtype=torch.int32)
    document_id = torch.bucketize(torch.arange(tokens), starts, right=True) - 1
    inner = and_masks(causal_mask, or_masks(window_mask, lambda b, h, q_idx, kv_idx: kv_idx < 4))

    def mask(b, h, q_idx, kv_idx):
        q_place, kv_place = q_idx - starts[document_id[q_idx]], kv_idx - starts[document_id[kv_idx]]
        return (document_id[q_idx] == document_id[kv_idx]) & inner(b, h, q_place, kv_place)

    return None, mask


def alibi(batch, heads, tokens):
    def score_mod(score, b, h, q_idx, kv_idx):
        slope = torch.exp2(-((h + 1) * 8.0 / heads))
        return score + (kv_idx - q_idx) * slope

    return score_mod, causal_mask


def softcap(batch, heads, tokens, cap=2):
    def score_mod(score, b, h, q_idx, kv_idx):
        score = score / cap
        score = torch.tanh(score)
        return score * cap

    return score_mod, None


def relative_position(batch, heads, tokens):
    return lambda score, b, h, q_idx, kv_idx: score + (q_idx - kv_idx) / 64, None


def t5_table(batch, heads, tokens):
    """Far keys share buckets that grow. With 100, no edge of one falls on a whole distance."""
    table, exact, buckets = torch.randn(32, heads), 8, 16

    def score_mod(score, b, h, q_idx, kv_idx):
        distance = torch.abs(kv_idx - q_idx)
        far = torch.log(distance.clamp(min=1).float() / exact) / math.log(100 / exact) * (buckets - exact)
        far = torch.clamp(exact + far.to(torch.long), max=buckets - 1)
        bucket = (kv_idx > q_idx).to(torch.long) * buckets + torch.where(distance < exact, distance, far)
        return score + table[bucket, h]

    return score_mod, None


def dilated(batch, heads, tokens):
    def mask(b, h, q_idx, kv_idx):
        return ((q_idx - kv_idx).abs() <= 3 * WINDOW) & ((q_idx - kv_idx) % (h + 2) == 0)

    return None, mask


def natten(batch, heads, tokens, width=15, kernel=5):
    height = tokens // width

    def mask(b, h, q_idx, kv_idx):
        centre_x = (q_idx % width).clamp(kernel // 2, width - 1 - kernel // 2)
        centre_y = (q_idx // width).clamp(kernel // 2, height - 1 - kernel // 2)
        near_x = (centre_x - kv_idx % width).abs() <= kernel // 2
        return near_x & ((centre_y - kv_idx // width).abs() <= kernel // 2)

    return None, mask


def chunks(batch, heads, tokens):
    """Left padding has negative places, and so a chunk of its own."""
    padding = torch.randint(1, 30, (batch,))

    def same_chunk(b, h, q_idx, kv_idx):
        return (q_idx - padding[b]) // 48 == torch.div(kv_idx - padding[b], 48, rounding_mode="floor")

    return None, and_masks(same_chunk, causal_mask)


def global_tokens(batch, heads, tokens):
    """As in Longformer."""
    is_global = torch.rand(tokens) < 0.02

    def mask(b, h, q_idx, kv_idx):
        near = torch.abs(q_idx - kv_idx) <= 16
        return torch.logical_or(near, is_global[q_idx] | is_global[kv_idx])

    return None, mask


def graph_bias(batch, heads, tokens):
    """As in Graphormer. A score of -inf hides its key, and the first query sees none."""
    hops, weights = (
        torch.randint(6, (batch, tokens, tokens), dtype=torch.uint8),
        torch.randn(heads, 6).bfloat16(),
    )

    def score_mod(score, b, h, q_idx, kv_idx):
        distance = hops[b][q_idx, kv_idx].long()
        return torch.where((distance < 5) & (q_idx > 0), score + weights[h][distance], -float("inf"))

    return score_mod, None


def forgetting(batch, heads, tokens):
    """The Forgetting Transformer's gates, with a temperature in a tensor of no axes."""
    decay, temperature = torch.rand(batch, heads, tokens).mul(-0.1).cumsum(2), torch.tensor(1.25)

    def score_mod(score, b, h, q_idx, kv_idx):
        return score / temperature + decay[b, h, q_idx] - decay[b, h, kv_idx]

    return score_mod, causal_mask


VARIANTS = [
    causal,
    sliding_window,
    prefix_lm,
    documents,
    window_in_documents,
    alibi,
    softcap,
    relative_position,
    t5_table,
    dilated,
    natten,
    chunks,
    global_tokens,
    graph_bias,
    forgetting,
]
