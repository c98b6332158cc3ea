"""Seeded score and mask functions, as a user would write them, and PyTorch's own evaluation of any such."""

import itertools
import random

import torch

# I, B and F stand for an int, a bool and a float of the indices, and S for a smooth function of the score.
# Each float F is a small multiple of 1/4, so that its steps fall alike in any precision.
RULES = {
    "I": """(I + I) | (I - I) | (I * 3) | (-I) | (I // 4) | (I // -3) | (I % 5) | (I % -7)
        | (50 // odd(I)) | (I % odd(I)) | abs(I) | torch.minimum(I, I) | torch.max(I, I)
        | I.clamp(-4, width) | (width - I) | torch.clamp(I, min=-2)
        | torch.div(I, 3, rounding_mode='trunc') | torch.div(I, -4, rounding_mode='floor')
        | torch.fmod(I, -5) | (I & 6) | (I ^ I) | (~I) | (I >> 1) | (I << 2) | torch.where(B, I, I)
        | B.long() | F.to(torch.int32) | ids[I % 11 - 11] | grid[h][I % 9, -1].long() | (offset + I)
        | I.sign() | ((I % 9) ** 2) | (2 ** (I % 5)) | (I + B) | I.masked_fill(B, 7) | I.relu()
        | grid[h, :, 1][I % 9].int()""",
    "B": """(I < I) | (I >= width) | (3 <= I) | (I != I) | (I % 3 == 0) | (F > F) | (F <= I) | (B & B)
        | (~B) | torch.logical_or(B, I % 2) | (B ^ B) | (B + B) | (B * B) | (B == B) | B.logical_not()
        | keep[I % 13] | (offset > I) | (I & 1).bool() | torch.where(B, B, B) | (B & flag)
        | torch.ge(I, I)""",
    "F": """(I / 4) | (F + F) | (F - I) | (-F) | (quarter * I) | F.floor() | torch.ceil(F) | F.round()
        | F.trunc() | (F % 1.5) | (F // -0.5) | I.float() | torch.where(B, F, 0.5)
        | table[h, I % 17].float() | F.abs() | (B * 0.25) | torch.add(F, I, alpha=2) | F.where(B, -1)
        | torch.fmod(F, 2.0) | F.type_as(q / 2) | F.sign()""",
    "S": """(S + torch.tanh(F / 8)) | (S * 0.75) | (S - S / 4) | (cap * torch.tanh(S / cap))
        | torch.sigmoid(S) | torch.where(B, S, S) | (S.tanh() ** 2) | torch.log1p(S.exp())
        | (S.square() + 1).sqrt() | (1.5 ** S.tanh()) | torch.rsqrt(S.square() + 2) | (S / (F.abs() + 1))
        | torch.nn.functional.silu(S) | (1 - S) | (S + (I.abs() + 1).log10())
        | (S * (I.abs() + 1) ** -0.25) | torch.exp2(S.tanh())""",
}
LEAVES = {
    "I": ["q", "k", "(q - k)", "(k + h)", "(q - b)"],
    "B": ["(q >= k)"],
    "F": ["(k / 2)"],
    "S": ["score"],
}


def _expand(symbol, depth, draw):
    if depth == 0:
        return draw.choice(LEAVES[symbol])
    rule = draw.choice(RULES[symbol].split("|")).strip()
    return "".join(_expand(letter, depth - 1, draw) if letter in RULES else letter for letter in rule)


def random_functions(seed, heads, depth=3):
    """Gives a score_mod, a mask_mod, and their source."""
    draw = random.Random(seed)
    names = {
        "torch": torch,
        "odd": lambda x: x | 1,
        "ids": torch.randint(-9, 9, (11,)),
        "grid": torch.randint(-9, 9, (heads, 9, 2), dtype=torch.int16),
        "keep": torch.rand(13) < 0.7,
        "table": torch.randint(-8, 8, (17, heads)).T.half() / 4,
        "offset": torch.tensor(draw.randint(-9, 9), dtype=torch.int32),
        "width": draw.randint(0, 20),
        "quarter": draw.choice([0.25, -0.75]),
        "cap": draw.uniform(1, 3),
        "flag": True,
    }
    source = (
        f"(lambda score, b, h, q, k: {_expand('S', depth, draw)}, "
        f"lambda b, h, q, k: {_expand('B', depth, draw)} | (k % 8 == 0))"
    )
    return *eval(source, names), source


def modified_scores(scores, score_mod, mask_mod):
    """`scores` is [batch, heads, queries, keys]. Each call of a function has one head's whole grid."""
    q, k = torch.meshgrid(*map(torch.arange, scores.shape[2:]), indexing="ij")

    def of_head(score, b, h):
        score = score_mod(score.clone(), b, h, q, k).to(score.dtype) if score_mod else score
        return score.where(mask_mod(b, h, q, k), -torch.inf) if mask_mod else score

    heads = itertools.product(*map(torch.arange, scores.shape[:2]))
    return torch.stack([of_head(scores[b, h], b, h) for b, h in heads]).view(scores.shape)
