// A SavedBatch's sparse attention: lists of tokens or pages, DeepSeek's records, and a second pool.
#pragma once

#include "tuner/replay/axes.h"
#include "tuner/replay/saved_batch.h"
#include "tuner/replay/tensor_reader.h"

namespace attune {

// A pool's address and strides. `shape` is checked already, and for records its last axis is a token's bytes.
attune_tensor pool_view(const Problem& problem, const Tensor& pool, const Axes& axes);

// In place of a page table, with any second pool. The batch has its K already, which has these axes.
void read_token_lists(SavedBatch& batch, TensorReader& reader, const Axes& axes, const SparseFlags& flags);
void read_page_lists(SavedBatch& batch, TensorReader& reader);

// The entries of a sequence's second list that count. Throws InputError if its length is out of range.
int second_list_length(const SavedBatch& batch, int sequence);

// Where a key's row lies.
struct KeyPlace {
  const attune_tensor* pool;
  int64_t outer;  // The page, or the sequence of unpaged KV.
  int64_t token;
  int64_t page_size;
};

// Nothing for an entry that is skipped.
std::optional<KeyPlace> place_of_entry(const SavedBatch& batch, int sequence, int entry);

// A record's channels, with their scales applied. `dialect` is the type of its fp8.
void decode_record(KvRecord record, DataType dialect, const KeyPlace& place, std::span<float> channels);

}  // namespace attune
