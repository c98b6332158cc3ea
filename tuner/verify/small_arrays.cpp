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

  uint64_t upload(const auto& values) {
    return buffers_.emplace_back(Buffer::holding(gpu_, values)).address();
  }
  uint64_t unless_empty(const std::vector<int32_t>& values) { return values.empty() ? 0 : upload(values); }

  // Takes the heads in groups of `group_size`, and gives the stride within one to `group_stride_bytes`.
  HeadValuesArg head_values(const HeadValues& values, int group_size = 1,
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

  HeadValuesArg descale(const HeadValues& values, int group_size = 1, int64_t* group_stride_bytes = nullptr) {
    const bool all_one = std::ranges::all_of(values.all(), [](float value) { return value == 1; });
    return all_one ? HeadValuesArg{} : head_values(values, group_size, group_stride_bytes);
  }

  // What lies past a sequence's keys would keep them.
  void key_mask(KernelArgs& args) {
    args.key_mask_stride_bytes = inputs_.shape().seqlen_kv + 1;
    std::vector<uint8_t> bytes;
    for (int sequence = 0; sequence < inputs_.shape().batch; ++sequence) {
      bytes.resize(sequence * args.key_mask_stride_bytes, kPoisonByte);
      std::ranges::copy(inputs_.key_mask(sequence), std::back_inserter(bytes));
    }
    args.key_mask = upload(bytes);
  }

  // The sequences without data share a mask that hides nothing.
  void tree_mask(KernelArgs& args) {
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
    args.tree_mask = upload(bytes);
    args.tree_mask_offsets = upload(offsets);
  }

 private:
  const Gpu& gpu_;
  const Inputs& inputs_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::vector<Buffer> upload_small_arrays(const Gpu& gpu, const Inputs& inputs, const Layout& layout,
                                        KernelArgs& args) {
  const Problem& problem = inputs.problem();
  Uploader uploader(gpu, inputs);
  args.cu_seqlens_q = uploader.unless_empty(layout.cu_seqlens_q);
  args.seq_lens_q = uploader.unless_empty(layout.seq_lens_q);
  args.cu_seqlens_k = uploader.unless_empty(layout.cu_seqlens_k);
  args.seq_lens = uploader.unless_empty(layout.seq_lens);
  args.kv_starts = uploader.unless_empty(layout.kv_starts);
  args.kv_indptr = uploader.unless_empty(layout.kv_indptr);
  args.kv_last_page_len = uploader.unless_empty(layout.kv_last_page_len);
  if (problem.paged()) args.block_table = uploader.upload(layout.block_table);

  args.scale = inputs.scale();
  if (problem.softcap) args.softcap = inputs.softcap;
  if (problem.key_mask) uploader.key_mask(args);
  if (problem.tree_mask) uploader.tree_mask(args);
  if (problem.alibi) args.alibi_slopes = uploader.head_values(inputs.alibi_slopes);
  if (problem.sinks) args.sinks = uploader.upload(inputs.sinks);
  args.q_descale =
      uploader.descale(inputs.q_descale, inputs.shape().group_size(), &args.q_descale_group_stride_bytes);
  args.k_descale = uploader.descale(inputs.k_descale);
  args.v_descale = uploader.descale(inputs.v_descale);
  return uploader.release();
}

}  // namespace attune
