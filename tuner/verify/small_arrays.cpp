#include "tuner/verify/small_arrays.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/integer.h"

namespace attune {
namespace {

class Uploader {
 public:
  Uploader(const Gpu& gpu, const Inputs& inputs) : gpu_(gpu), inputs_(inputs) {}

  std::vector<Buffer> release() { return std::move(buffers_); }

  template <class Value>
  const Value* upload(const std::vector<Value>& values) {
    return static_cast<const Value*>(buffers_.emplace_back(Buffer::holding(gpu_, values)).pointer());
  }
  const int32_t* unless_empty(const std::vector<int32_t>& values) {
    return values.empty() ? nullptr : upload(values);
  }

  // Takes the heads in groups of `group_size`, and gives the stride within one to `group_stride_bytes`.
  attune_head_values head_values(const HeadValues& values, int group_size = 1,
                                 int64_t* group_stride_bytes = nullptr) {
    const std::span<const float> all = values.all();
    const std::array<int64_t, 3> extents = {inputs_.shape().batch, values.heads() / group_size, group_size};
    std::array<int64_t, 3> strides = {values.heads(), group_size, 1};
    for (int axis = 0; axis < 3; ++axis) {
      bool varies = false;
      for (size_t at = 0; at < all.size(); ++at) {
        varies |= all[at] != all[at - at / strides[axis] % extents[axis] * strides[axis]];
      }
      if (!varies) strides[axis] = 0;
    }
    // Only what the strides reach is there to be read.
    std::vector<float> reached;
    for (size_t at = 0; at < all.size(); ++at) {
      const size_t head = at % values.heads();
      const size_t to =
          at / values.heads() * strides[0] + head / group_size * strides[1] + head % group_size * strides[2];
      reached.resize(std::max(reached.size(), to + 1), NAN);
      reached[to] = all[at];
    }
    constexpr int64_t kEntryBytes = sizeof(float);
    if (group_stride_bytes != nullptr) *group_stride_bytes = strides[2] * kEntryBytes;
    return {upload(reached), strides[0] * kEntryBytes, strides[1] * kEntryBytes};
  }

  attune_head_values descale(const HeadValues& values, int group_size = 1,
                             int64_t* group_stride_bytes = nullptr) {
    const bool all_one = std::ranges::all_of(values.all(), [](float value) { return value == 1; });
    return all_one ? attune_head_values{} : head_values(values, group_size, group_stride_bytes);
  }

  // What lies past a sequence's keys would keep them.
  void key_mask(Call& call) {
    call.key_mask_stride_bytes = inputs_.shape().seqlen_kv + 1;
    std::vector<uint8_t> bytes;
    for (int sequence = 0; sequence < inputs_.shape().batch; ++sequence) {
      bytes.resize(sequence * call.key_mask_stride_bytes, kPoisonByte);
      std::ranges::copy(inputs_.key_mask(sequence), std::back_inserter(bytes));
    }
    call.key_mask = upload(bytes);
  }

  // The sequences without data share a mask that hides nothing.
  void tree_mask(Call& call) {
    const Shape& shape = inputs_.shape();
    std::vector<uint8_t> bytes;
    std::vector<int32_t> offsets;
    std::optional<int32_t> shared;
    for (int sequence = 0; sequence < shape.batch; ++sequence) {
      if (!inputs_.has_data(sequence)) {
        if (!shared) {
          shared = bytes.size();
          bytes.resize(*shared + ceil_div(int64_t{shape.seqlen_q} * shape.seqlen_kv, 8), kPoisonByte);
        }
        offsets.push_back(*shared);
        continue;
      }
      const Lengths length = inputs_.lengths()[sequence];
      size_t bit = 8 * size_t{1} * offsets.emplace_back(bytes.size());
      bytes.resize(bytes.size() + ceil_div(int64_t{length.q} * length.kv, 8), kPoisonByte);
      for (int position = 0; position < length.q; ++position) {
        for (uint8_t visible : inputs_.tree_mask(sequence, position)) {
          if (visible == 0) bytes[bit / 8] ^= 1 << bit % 8;
          ++bit;
        }
      }
    }
    if (bytes.empty()) bytes.push_back(kPoisonByte);
    call.tree_mask = upload(bytes);
    call.tree_mask_bytes = static_cast<int32_t>(std::min<size_t>(bytes.size(), INT32_MAX));
    call.tree_mask_offsets = upload(offsets);
  }

 private:
  const Gpu& gpu_;
  const Inputs& inputs_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::vector<Buffer> upload_small_arrays(const Gpu& gpu, const Inputs& inputs, const Layout& layout,
                                        Call& call) {
  const Problem& problem = inputs.problem();
  Uploader uploader(gpu, inputs);
  call.queries.cu_seqlens = uploader.unless_empty(layout.cu_seqlens_q);
  call.queries.seq_lens = uploader.unless_empty(layout.seq_lens_q);
  call.kv.sequences.cu_seqlens = uploader.unless_empty(layout.cu_seqlens_k);
  call.kv.sequences.seq_lens = uploader.unless_empty(layout.seq_lens);
  call.kv.kv_starts = uploader.unless_empty(layout.kv_starts);
  call.kv.kv_indptr = uploader.unless_empty(layout.kv_indptr);
  call.kv.kv_last_page_len = uploader.unless_empty(layout.kv_last_page_len);
  call.kv.page_ids = uploader.unless_empty(layout.block_table);

  copy_scalars(problem, inputs.scalars, call);
  if (problem.key_mask) uploader.key_mask(call);
  if (problem.tree_mask) uploader.tree_mask(call);
  if (problem.alibi) call.alibi_slopes = uploader.head_values(inputs.alibi_slopes);
  if (problem.sinks) call.sinks = uploader.upload(inputs.sinks);
  if (problem.dropout) {
    call.dropout_first_head = inputs.scalars.dropout_first_head;
    call.dropout_seed = uploader.upload(std::vector(inputs.dropout_seed.begin(), inputs.dropout_seed.end()));
    call.dropout_sequence_ids = uploader.unless_empty(inputs.dropout_sequence_ids);
  }
  call.q_descale =
      uploader.descale(inputs.q_descale, inputs.shape().group_size(), &call.q_descale_group_stride_bytes);
  call.kv.k_descale = uploader.descale(inputs.k_descale);
  call.kv.v_descale = uploader.descale(inputs.v_descale);
  return uploader.release();
}

}  // namespace attune
