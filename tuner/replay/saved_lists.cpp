#include "tuner/replay/saved_lists.h"

#include <fmt/format.h>

#include <cmath>

#include "tuner/replay/saved_functions.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

constexpr int64_t kAny = TensorReader::kAny;
constexpr int64_t kSlotBytes = sizeof(int32_t);

void read_second_pool(SavedBatch& batch, TensorReader& reader, const Axes& axes) {
  const Tensor& first = batch.tensors.at("k");
  const Tensor& k =
      reader.get("second_k", first.dtype,
                 axes.shape({{'H', axes.size(first.shape, 'H')}, {'D', first.shape.back()}}), axes.names);
  const Tensor& lists = reader.get("second_token_lists", "I32", {batch.bounds.batch, kAny}, "[B, n]");
  batch.problem.second_pool = SecondPool::kSame;
  batch.args.second_pool = {
      .k = pool_view(batch.problem, k, axes),
      .pages = axes.size(k.shape, 'B'),
      .page_size = axes.size(k.shape, 'S'),
      .slots = data_of<int32_t>(&lists),
      .slots_size = lists.shape[1],
      .slots_stride_bytes = lists.shape[1] * kSlotBytes,
      .seq_lens = data_of<int32_t>(reader.optional_indices("second_seq_lens", batch.bounds.batch, "[B]"))};
}

std::optional<KeyPlace> place_of_slot(const attune_tensor& pool, int64_t pages, int64_t page_size,
                                      int32_t slot) {
  if (slot < 0 || slot >= pages * page_size) return std::nullopt;
  return KeyPlace{&pool, slot / page_size, slot % page_size, page_size};
}

}  // namespace

attune_tensor pool_view(const Problem& problem, const Tensor& pool, const Axes& axes) {
  attune_tensor view = axes.view(data_of(&pool), pool.shape, problem.kv_dtype());
  if (!problem.has_records()) return view;
  // Scales that follow the page are counted in the last axis, but lie outside the rows.
  return {view.data, view.outer_stride_bytes, layout_of(problem.record).row_bytes, 0};
}

void read_token_lists(SavedBatch& batch, TensorReader& reader, const Axes& axes, const SparseFlags& flags) {
  const Tensor& lists = reader.get("token_lists", "I32", {batch.bounds.batch, kAny}, "[B, n]");
  batch.problem.sparsity = Sparsity::kTokens;
  attune_kv& kv = batch.args.kv;
  kv.page_ids = data_of<int32_t>(&lists);
  kv.page_ids_size = lists.shape[1];
  kv.page_ids_stride_bytes = lists.shape[1] * kSlotBytes;
  if (!reader.has("seq_lens")) kv.sequences.tokens = lists.shape[1];
  if (reader.has("second_k") || flags.second_pool.value_or(SecondPool::kNone) != SecondPool::kNone)
    read_second_pool(batch, reader, axes);
}

void read_page_lists(SavedBatch& batch, TensorReader& reader) {
  constexpr std::string_view kAxes = "[B, Hk, n]";
  const Tensor& lists = reader.get("page_lists", "I32", {kAny, kAny, kAny}, kAxes);
  require_covers("page_lists", lists, {batch.bounds.batch, batch.bounds.heads_kv}, kAxes);
  batch.problem.sparsity = Sparsity::kPages;
  batch.args.page_lists = array_of("page_lists", lists, expr::Element::kI32);
}

int second_list_length(const SavedBatch& batch, int sequence) {
  const attune_second_pool& pool = batch.args.second_pool;
  if (pool.seq_lens == nullptr) return static_cast<int>(pool.slots_size);
  return entry_within("second_seq_lens", pool.seq_lens, sequence, 0, pool.slots_size,
                      "its row of second_token_lists");
}

std::optional<KeyPlace> place_of_entry(const SavedBatch& batch, int sequence, int entry) {
  const attune_kv& kv = batch.args.kv;
  const attune_second_pool& second = batch.args.second_pool;
  const int in_first = batch.lengths[sequence].kv - second_list_length(batch, sequence);
  if (entry < in_first) {
    return place_of_slot(kv.k, kv.pages, batch.problem.page_size,
                         entry_at(kv.page_ids, sequence * kv.page_ids_size + entry));
  }
  return place_of_slot(second.k, second.pages, second.page_size,
                       entry_at(second.slots, sequence * second.slots_size + entry - in_first));
}

void decode_record(KvRecord record, DataType dialect, const KeyPlace& place, std::span<float> channels) {
  constexpr int kExponentBias = 127;
  const RecordLayout layout = layout_of(record);
  const void* data = place.pool->data;
  const int64_t row = row_offset_bytes(*place.pool, place.outer, place.token, 0);
  const int64_t scales = layout.scales_follow_page()
                             ? row_offset_bytes(*place.pool, place.outer, place.page_size, 0) +
                                   place.token * RecordLayout::kScaleRowBytes
                             : row + layout.scales_offset;
  for (int channel = 0; channel < layout.fp8_channels; ++channel) {
    const int64_t at = scales + channel / layout.group_channels * layout.scale_bytes;
    const float scale = layout.scale_bytes == 1
                            ? std::ldexp(1.0F, value_at<uint8_t>(data, at) - kExponentBias)
                            : value_at<float>(data, at);
    channels[channel] = decode(dialect, value_at<uint8_t>(data, row + channel)) * scale;
  }
  for (int channel = 0; channel < layout.tail_channels; ++channel) {
    channels[layout.fp8_channels + channel] =
        decode(DataType::kBf16, value_at<uint16_t>(data, row + layout.tail_offset + 2 * channel));
  }
}

}  // namespace attune
