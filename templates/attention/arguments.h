// A kernel's argument, as it reads it.
#pragma once

#include <cstddef>

#include "core/feature_args.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

template <class Field, class Args>
size_t argument_offset(Field Args::* field) {
  const Args args;
  const size_t first = std::is_same_v<Args, FeatureArgs> ? kFeatureArgsOffset : 0;
  return first + (reinterpret_cast<const char*>(&(args.*field)) - reinterpret_cast<const char*>(&args));
}

template <class Field>
constexpr ir::Type argument_type() {
  return std::is_same_v<Field, float> ? ir::kF32 : sizeof(Field) == 8 ? ir::kI64 : ir::kI32;
}

template <class Field, class Args>
Value argument(Builder& b, Field Args::* field, ir::Site site = ir::Site::current()) {
  return b.argument(argument_type<Field>(), argument_offset(field), site);
}

template <class Field>
Value argument(Builder& b, Field ListArg::* field, ir::Site site = ir::Site::current()) {
  return b.argument(argument_type<Field>(), offsetof(KernelArgs, list) + argument_offset(field), site);
}

// LLVM loads a scalar argument where it is first needed, and a wait for one scalar load waits for all. Cache
// misses would then follow one another. So this loads at once the arguments that lead to a work item,
// and one from each other cache line that every kernel needs.
inline void prefetch_arguments(Builder& b) {
  if (!traits(b.arch()).scalar_arguments) return;
  const auto read = [&](auto... fields) { return Values{argument(b, fields)...}; };
  using A = KernelArgs;
  Values all = read(&A::cu_seqlens_q, &A::seq_lens_q, &A::cu_seqlens_k, &A::seq_lens, &A::kv_starts,
                    &A::seqlen_q, &A::seqlen_kv, &A::kv_indptr, &A::kv_last_page_len, &A::max_seqlen_q,
                    &A::splits, &A::batch, &A::max_tokens_q, &A::kv_room, &A::last_page, &A::most_keys,
                    &A::most_queries, &A::partial_token_rows, &A::combine_workgroups, &A::heads_kv,
                    &A::group_size, &A::row_tiles, &A::combine_slices_log2, &A::block_table,
                    &A::block_table_stride_bytes, &A::partial_outputs, &A::partial_stats);
  for (size_t offset = offsetof(A, by_heads_kv); offset < offsetof(A, by_splits) + sizeof(DivisorArg);
       offset += sizeof(int32_t))
    all.push_back(b.argument(ir::kI32, offset));
  for (size_t offset : {offsetof(A, q), offsetof(A, v), offsetof(A, list)})
    all.push_back(b.argument(ir::kI64, offset));
  std::string constraints = "s";
  for (size_t index = 1; index < all.size(); ++index) constraints += ",s";
  b.assembly("", constraints, {}, all);
}

// By a DivisorArg's two words.
inline Value divide(Value number, Value multiplier, Value shift) {
  return (number.to(ir::kI64) * multiplier.to(ir::kI64) >> shift.to(ir::kI64)).to(ir::kI32);
}

template <class Args>
Value divide(Value number, DivisorArg Args::* divisor) {
  const auto read = [&](size_t offset) {
    return number.builder().argument(ir::kI32, argument_offset(divisor) + offset);
  };
  const Value multiplier = read(offsetof(DivisorArg, multiplier));
  return divide(number, multiplier, read(offsetof(DivisorArg, shift)));
}

struct Tensor {
  template <class Args>
  Tensor(Builder& b, TensorArg Args::* tensor, ir::Site site = ir::Site::current())
      : Tensor(b, argument_offset(tensor), site) {}

  Tensor(Builder& b, size_t first_byte, ir::Site site = ir::Site::current()) {
    const auto read = [&](size_t offset) { return b.argument(ir::kI64, first_byte + offset, site); };
    address = read(offsetof(TensorArg, address));
    token_stride_bytes = read(offsetof(TensorArg, token_stride_bytes));
    head_stride_bytes = read(offsetof(TensorArg, head_stride_bytes));
    outer_stride_bytes = read(offsetof(TensorArg, outer_stride_bytes));
  }

  Value row(Value token, Value head) const {
    return step(step(address, head, head_stride_bytes), token, token_stride_bytes);
  }

  Value address, token_stride_bytes, head_stride_bytes, outer_stride_bytes;
};

struct HeadArray {
  template <class Args>
  HeadArray(Builder& b, HeadValuesArg Args::* values) {
    const auto read = [&](size_t offset) { return b.argument(ir::kI64, argument_offset(values) + offset); };
    address = read(offsetof(HeadValuesArg, address));
    batch_stride_bytes = read(offsetof(HeadValuesArg, batch_stride_bytes));
    head_stride_bytes = read(offsetof(HeadValuesArg, head_stride_bytes));
  }

  Value at(Value sequence, Value head) const {
    return step(step(address, sequence, batch_stride_bytes), head, head_stride_bytes);
  }

  Value address, batch_stride_bytes, head_stride_bytes;
};

// The first `rank` axes of an ArrayArg.
struct Array {
  Array(Builder& b, ArrayArg FeatureArgs::* array, int rank) { read(b, argument_offset(array), rank); }
  Array(Builder& b, int captured_tensor, int rank) {
    read(b, argument_offset(&FeatureArgs::tensors) + captured_tensor * sizeof(ArrayArg), rank);
  }

  // Each index is within its axis.
  Value at(const Values& indices) const {
    Value element = address;
    for (size_t axis = 0; axis < indices.size(); ++axis)
      element = step(element, indices[axis], strides_bytes[axis]);
    return element;
  }

  Value address;
  Values sizes, strides_bytes;

 private:
  // The last two strides have only 32 bits, which makes a step one instruction.
  void read(Builder& b, size_t first_byte, int rank) {
    address = b.argument(ir::kI64, first_byte + offsetof(ArrayArg, address));
    for (int axis = 0; axis < rank; ++axis) {
      sizes.push_back(b.argument(ir::kI32, first_byte + offsetof(ArrayArg, sizes) + axis * sizeof(int32_t)));
      const size_t stride = first_byte + offsetof(ArrayArg, stride_bytes) + axis * sizeof(int64_t);
      strides_bytes.push_back(b.argument(axis < rank - 2 ? ir::kI64 : ir::kI32, stride).to(ir::kI64));
    }
  }
};

inline Value lse_address(Value outer, Value token, Value head) {
  Builder& b = outer.builder();
  const Value heads =
      step(argument(b, &KernelArgs::lse), outer, argument(b, &KernelArgs::lse_batch_stride_bytes));
  return step(step(heads, head, argument(b, &KernelArgs::lse_head_stride_bytes)), token, sizeof(float));
}

// The float of a sequence and a head. An absent array gives 1.
inline Value load_head_value(HeadValuesArg KernelArgs::* values, Value sequence, Value head,
                             const ir::Operand& more_bytes = 0) {
  Builder& b = sequence.builder();
  const HeadArray array(b, values);
  Var value(b.f32(1));
  b.when(differ(array.address, 0),
         [&] { value.set(b.load_constant(ir::kF32, array.at(sequence, head) + more_bytes)); });
  return value.get();
}

inline Value load_index(Value array, Value index, ir::Site site = ir::Site::current()) {
  return array.builder().load_constant(ir::kI32, step(array, index, {sizeof(int32_t), site}), site);
}

}  // namespace attune::inline kernel_parts
