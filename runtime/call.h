// The one description of an attention call: the C API's struct, and a table of its fields.
//
// The table, in call.cpp, drives validation, the kernels' arguments, replay's uploads and the Python binding.
// A scalar feature's row also gives it a command-line flag, a workload column, and values in the tuner's
// cases.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "attune/attune.h"
#include "core/kernel_args.h"
#include "runtime/description.h"

namespace attune {

using Call = attune_launch_args;

// An LSE is a tensor whose rows are one float.
inline attune_tensor as_tensor(const attune_lse& lse) {
  return {lse.data, lse.batch_stride_bytes, sizeof(float), lse.head_stride_bytes};
}

inline int64_t row_offset_bytes(const attune_tensor& tensor, int64_t outer, int64_t token, int64_t head) {
  return outer * tensor.outer_stride_bytes + token * tensor.token_stride_bytes +
         head * tensor.head_stride_bytes;
}

// Over the whole batch, gaps included.
inline int64_t query_tokens(int32_t batch, const attune_sequences& queries) {
  return std::clamp<int64_t>(queries.tokens, 0, INT32_MAX) * (queries.cu_seqlens != nullptr ? 1 : batch);
}

// Whether a call must give an array.
enum class Presence {
  kRefused,
  kOptional,    // If it is null, so are its strides.
  kMayBeEmpty,  // It has no elements, so it may be null, with any strides.
  kRequired,
};

inline Presence required_unless(bool empty) { return empty ? Presence::kMayBeEmpty : Presence::kRequired; }

struct CallField {
  struct Situation {
    const CallField& field;
    const Description& plan;
    const Call& call;
  };

  const char* name;  // Its path in Call, such as "kv.k.data".
  char type;         // As Python's struct module spells it: i, q, Q, f or P.
  size_t offset;
  // Where KernelArgs has it. The size is 0 if only the host reads it.
  size_t argument_offset = 0;
  size_t argument_bytes = 0;

  // For the address of an array on the device. The alignment, in bytes, holds for its strides too.
  Presence (*presence)(const Situation&) = nullptr;
  int (*alignment)(const Problem&) = nullptr;
  bool is_stride = false;  // Of the nearest array above it.

  // For a feature's value: the Problem's flag, and any bit of attune_plan_desc::score that sets it.
  bool Problem::* feature = nullptr;
  int32_t score_bit = 0;
  const char* score_bit_name = nullptr;

  // For a scalar feature, which is one positive float, or 0 for off.
  const char* help = nullptr;
  std::array<float, 3> samples{};  // What the tuner's cases draw from.

  constexpr bool is_array() const { return presence != nullptr; }
  constexpr bool is_scalar_feature() const { return feature != nullptr && type == 'f'; }

  // `Value` is float for a scalar, and const void* for an array.
  template <class Value>
  void set(Call& call, Value value) const {
    std::memcpy(reinterpret_cast<char*>(&call) + offset, static_cast<const void*>(&value), sizeof(value));
  }
  template <class Value>
  Value get(const Call& call) const {
    Value value;
    std::memcpy(static_cast<void*>(&value), reinterpret_cast<const char*>(&call) + offset, sizeof(value));
    return value;
  }
};

// Of the address and the strides of K and V.
int kv_alignment_bytes(const Problem& problem);

// Every field before `captures`, in the struct's order. runtime/feature_arguments.h has the rest.
std::span<const CallField> call_fields();
std::vector<CallField> scalar_features();

// Gives `to` the scale, and the value of each scalar feature that the Problem has.
void copy_scalars(const Problem& problem, const Call& from, Call& to);

// Checks each field by its row, and copies it to its place in `args`. Throws InputError. The second takes
// only `queries` and `kv`, which an append has too.
void bind_fields(const Description& plan, const Call& call, KernelArgs& args);
void bind_sequence_fields(const Description& plan, const Call& call, KernelArgs& args);
// The same without the tensors, for a work list.
void bind_length_fields(const Description& plan, const Call& call, KernelArgs& args);

// The same check for any array, whose address it returns. `strides` are all its strides, or-ed together.
uint64_t array_arg(const char* name, const void* data, Presence presence, int alignment, int64_t strides = 0);

}  // namespace attune
