#include "tuner/verify/small_arrays.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>

#include "core/integer.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

// In the low bytes. An i64 gets a high half that nobody may read.
uint64_t bits_of(expr::Element element, double value) {
  const auto real = static_cast<float>(value);
  switch (element) {
    case expr::Element::kF16: return encode(DataType::kFp16, real);
    case expr::Element::kBf16: return encode(DataType::kBf16, real);
    case expr::Element::kF32: return std::bit_cast<uint32_t>(real);
    default: return static_cast<uint32_t>(static_cast<int32_t>(value)) | uint64_t{0x5A5A5A5A} << 32;
  }
}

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

  // Padded strides leave a gap before it, and after each element and row. Those that put the heads or the
  // tokens first reverse its axes.
  attune_array array(const HostArray& host, Strides strides) {
    const int bytes = element_bytes(host.element), gap_bytes = strides == Strides::kPadded ? bytes : 0;
    const bool reversed = strides == Strides::kHeadMajor || strides == Strides::kTokenMajor ||
                          strides == Strides::kInterleavedRows;
    attune_array placed{};
    int64_t stride_bytes = bytes;
    for (int turn = 0; turn < host.rank; ++turn) {
      const int axis = reversed ? turn : host.rank - 1 - turn;
      placed.sizes[axis] = host.sizes[axis];
      placed.strides_bytes[axis] = stride_bytes += gap_bytes;
      stride_bytes *= host.sizes[axis];
    }
    const auto offset_of = [&](size_t element) {
      const HostArray::Index index = host.index_of(element);
      return std::inner_product(index.begin(), index.end(), placed.strides_bytes, int64_t{gap_bytes});
    };
    std::vector<uint8_t> memory(offset_of(host.values.size() - 1) + bytes, kPoisonByte);
    for (size_t element = 0; element < host.values.size(); ++element) {
      const uint64_t bits = bits_of(host.element, host.values[element]);
      std::memcpy(&memory[offset_of(element)], &bits, bytes);
    }
    placed.data = offset_by(upload(memory), gap_bytes);
    return placed;
  }

  attune_captures captures(Strides strides) {
    const FunctionValues& values = inputs_.functions;
    attune_captures placed{};
    for (size_t number = 0; number < values.tensors.size(); ++number) {
      if (const auto& tensor = values.tensors[number]) placed.tensors[number] = array(*tensor, strides);
    }
    std::ranges::copy(values.floats, placed.floats);
    std::ranges::copy(values.ints, placed.ints);
    return placed;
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
  call.second_pool.slots = uploader.unless_empty(layout.second_lists);
  call.second_pool.seq_lens = uploader.unless_empty(layout.second_lengths);
  call.captures = uploader.captures(layout.strides);
  if (problem.has_block_map()) call.block_map = uploader.array(inputs.functions.block_map, layout.strides);
  if (problem.lists_pages()) call.page_lists = uploader.array(inputs.page_lists, layout.strides);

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
