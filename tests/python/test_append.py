"""attune.append: new keys and values, stored by slot."""

import tarfile
from pathlib import Path

import pytest
import torch
from reference import BACKEND, HAS_GPU, assert_same_bits, forget_packs, ints, on_both_chips, randn

import attune

PAGES, HEADS = 5, 2


def slots_for(tokens, page_size):
    """Distinct slots, among which are padding and some outside the pool. Two of those have good low words."""
    slots = torch.randperm(PAGES * page_size)[:tokens]
    return torch.cat([torch.tensor([-1, PAGES * page_size, 2**32 + 1, -(2**32)]), slots])


def stored(pool, new, slots):
    """By PyTorch's indexing."""
    expected = pool.flatten(0, 1).float().clone()
    is_kept = (slots >= 0) & (slots < len(expected))
    expected[slots[is_kept]] = new[: len(slots)][is_kept].float()
    return expected.view(pool.shape).to(pool.dtype)


@on_both_chips
@pytest.mark.parametrize("page_size", [1, 24, 2100])
def test_only_the_given_slots_change(page_size):
    # vLLM's cache: K and V share a row.
    k, v = randn(PAGES, HEADS, page_size, 128).transpose(1, 2).split(64, -1)
    slots = slots_for(40, page_size)
    new_k, new_v = randn(len(slots) + 3, 2, HEADS, 64).unbind(1)
    expected = stored(k, new_k, slots), stored(v, new_v, slots)
    attune.append(k, v, new_k, new_v, slots)
    assert_same_bits(k, expected[0])
    assert_same_bits(v, expected[1])


def test_fp8_is_divided_by_each_heads_descale_and_clamped():
    k, v = randn(2, PAGES, 16, HEADS, 64).to(torch.float8_e4m3fn)
    slots, descales = slots_for(20, 16).clamp(-1, 999).int(), torch.tensor([[0.5, 2**-8], [4.0, 0.25]])
    new = randn(2, len(slots), HEADS, 64)
    scaled = (new.float() / descales[:, None, :, None]).clamp(-448, 448)
    expected = [stored(pool, rows, slots.long()) for pool, rows in zip((k, v), scaled, strict=True)]
    attune.append(k, v, *new, slots, *descales)
    assert torch.equal(torch.stack([k.float(), v.float()]), torch.stack([x.float() for x in expected]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_a_latent_cache_has_no_v(dtype):
    k, slots = randn(PAGES, 16, 1, 576).to(dtype), slots_for(9, 16)
    new = randn(len(slots), 1, 576)
    descale = torch.tensor(0.5) if k.element_size() == 1 else None
    expected = stored(k, new if descale is None else new * 2, slots)
    attune.append(k, None, new, None, slots, k_descale=descale)
    assert torch.equal(k.float(), expected.float())


def test_vectorized_pages():
    k, v = randn(2, PAGES, 16, HEADS, 64)
    slots = slots_for(20, 16)
    new_k, new_v = randn(2, len(slots), HEADS, 64)

    def vectorized(keys, values):
        keys = keys.unflatten(3, (-1, 8)).permute(0, 2, 3, 1, 4)
        return keys.contiguous(), values.permute(0, 2, 3, 1).contiguous()

    pools = vectorized(k, v)
    attune.append(*pools, new_k, new_v, slots)
    for pool, expected in zip(
        pools, vectorized(stored(k, new_k, slots), stored(v, new_v, slots)), strict=True
    ):
        assert_same_bits(pool, expected)


@pytest.mark.parametrize("shares_storage", [False, True])
def test_a_compiled_append(shares_storage, fresh_compiler):
    k, v = (pool if shares_storage else pool.clone() for pool in randn(2, PAGES, 24, HEADS, 64))
    slots = slots_for(7, 24)
    new = randn(len(slots), HEADS, 64)
    expected = stored(k, new, slots), stored(v, -new, slots)
    store = torch.compile(
        lambda k, v: attune.append(k, v, new, -new, slots), backend=BACKEND, fullgraph=not shares_storage
    )
    store(k, v)
    assert_same_bits(torch.stack([k, v]), torch.stack(expected))


@pytest.mark.skipif(HAS_GPU, reason="the release's pack has only AMD kernels")
def test_the_first_releases_pack_serves_attention_beside_a_generated_append(tmp_path, monkeypatch):
    forget_packs(monkeypatch)
    with tarfile.open(Path(__file__).parents[1] / "released/files/0.1.0/files.tar.xz") as files:
        (tmp_path / "old.pack").write_bytes(files.extractfile("kernels.pack").read())
    k, v = randn(2, PAGES, 16, HEADS, 32)
    slots = slots_for(7, 16)
    new = randn(len(slots), HEADS, 32)
    expected = stored(k, new, slots)
    step = {"block_table": ints([[0]]), "seqlens_k": ints([5]), "causal": True}
    with attune.configure(pack=tmp_path / "old.pack", generate=False):
        attune.attention(new[None, :1], k, v, **step)
        with pytest.raises(attune.NoKernelError):
            attune.append(k, v, new, new, slots)
        attune.configure(generate=True)
        attune.append(k, v, new, new, slots)
    assert_same_bits(k, expected)


def test_no_slots_store_nothing():
    k, v = randn(2, PAGES, 24, HEADS, 64)
    before = k.clone()
    attune.append(k, v, *randn(2, 3, HEADS, 64), torch.zeros(0, dtype=torch.int64))
    assert_same_bits(k, before)


def test_the_index_check_names_a_slot_outside_the_pool():
    k, v = randn(2, PAGES, 24, HEADS, 64)
    with attune.configure(check_indices=True):
        attune.append(k, v, *randn(2, 2, HEADS, 64), torch.tensor([-1, 119]))
        with pytest.raises(RuntimeError, match=r"slots\[1\] is 120, and the pool has 120 slots"):
            attune.append(k, v, *randn(2, 2, HEADS, 64), torch.tensor([-1, 120]))


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("v", lambda v: None, "v and v_new go together"),
        ("k", lambda k: k[0], "paged k must be"),
        ("k", lambda k: k.float(), "k must be torch.bfloat16"),
        ("k_new", lambda new: new[:, :1], "k_new must have the shape"),
        ("v_new", lambda new: new[1:], "v_new must have the shape"),
        ("slots", lambda slots: slots.float(), "slots must be torch.int64 or torch.int32"),
        ("slots", lambda slots: slots.repeat(2), "no more entries than k_new has tokens"),
        ("k_descale", lambda _: torch.ones(()), "k_descale"),
        *[("slots", lambda slots: slots.cpu(), "slots is on cpu")] * HAS_GPU,
    ],
)
def test_a_misuse_is_named(name, spoil, cause):
    k, v = randn(2, PAGES, 24, HEADS, 64)
    new = randn(3, HEADS, 64)
    arguments = {"k": k, "v": v, "k_new": new, "v_new": new, "slots": torch.arange(3)}
    with pytest.raises(ValueError, match=cause):
        attune.append(**arguments | {name: spoil(arguments.get(name))})
