// One attention call, as named tensors from a file. docs/cli.md lists the tensors.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "runtime/call.h"
#include "tuner/replay/safetensors.h"
#include "tuner/verify/inputs.h"
#include "tuner/workload/spellings.h"

namespace attune {

enum class DenseLayout { kBshd, kBhsd, kSbhd };

constexpr std::array<std::string_view, 3> enum_names(DenseLayout) { return {"bshd", "bhsd", "sbhd"}; }

// What the tensors do not say.
struct CallOptions {
  CommonFlags flags;
  std::optional<DenseLayout> dense_layout;
  std::optional<int> v_in_k;  // V's head size.
  std::optional<float> scale;
  bool backward = false;
  std::optional<std::string> dropout_seed;  // "SEED" or "SEED,OFFSET"
  std::optional<int> dropout_first_head;
};

struct SavedBatch {
  // Throws InputError at a tensor that is missing, unknown, or of the wrong type or shape, and at a length
  // that leads outside a tensor. Page ids are left to the device.
  SavedBatch(Tensors named, const CallOptions& options);
  SavedBatch(const SavedBatch&) = delete;
  SavedBatch& operator=(const SavedBatch&) = delete;
  ~SavedBatch() = default;

  // For the reference. What only the backward pass is given is left as 0.
  Inputs inputs(Pass pass) const;

  // Where a row lies in a tensor that is laid out like Q, and in the LSE.
  int64_t offset_bytes(const attune_tensor& tensor, const Row& row) const;
  int64_t lse_offset_bytes(const Row& row) const;

  // A key's place along the token axis of unpaged K and V, or among its sequence's pages.
  int token_of_key(int sequence, int key) const;

  // The id of the page that holds a token of the sequence, counting its left padding.
  int32_t page_of(int sequence, int token) const;
  bool is_in_pool(int32_t page) const { return page >= 0 && page < args.kv.pages; }
  // Such an id is right only where no query reaches it.
  bool has_ids_outside_pool() const;

  Tensors tensors;
  Problem problem;  // Of the forward pass.
  Shape bounds;
  std::vector<Lengths> lengths;  // With a second pool, the keys are the entries of both lists.
  std::vector<int32_t> kv_starts;
  // Its pointers lead into `tensors`. Those of the outputs and the workspace are null.
  Call args{.struct_size = sizeof(Call)};
  std::vector<int64_t> o_shape, lse_shape;
  // The bias's strides in the file, in elements. Packed queries may number its tokens within their sequence,
  // and then `args` has a packed copy.
  attune_tensor bias_strides{};
  bool bias_is_by_sequence = false;
  // With CallOptions::backward: what is read, as in `args`. Without dlse, that is null.
  std::optional<attune_gradients> gradients;
};

template <class Value>
Value value_at(const void* base, int64_t offset_bytes) {
  Value value;
  std::memcpy(&value, static_cast<const char*>(base) + offset_bytes, sizeof(Value));
  return value;
}

inline int32_t entry_at(const int32_t* array, int64_t index) { return value_at<int32_t>(array, index * 4); }

// For a length. Throws InputError if it is out of range, and says that `holder` has room for `most` tokens.
int32_t entry_within(const char* name, const int32_t* array, int index, int least, int64_t most,
                     const char* holder);

// Null if it is absent or empty.
template <class Element = void>
const Element* data_of(const Tensor* tensor) {
  const bool empty = tensor == nullptr || tensor->bytes.empty();
  return empty ? nullptr : reinterpret_cast<const Element*>(tensor->bytes.data());
}

// "BF16" or "F16"
std::string output_type_name(const Problem& problem);

}  // namespace attune
