// A kernel's argument, as it reads it.
#pragma once

#include <cstddef>

#include "core/kernel_args.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

template <class Field, class Args>
size_t argument_offset(Field Args::* field) {
  const Args args;
  return reinterpret_cast<const char*>(&(args.*field)) - reinterpret_cast<const char*>(&args);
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

template <class Args>
Value divide(Value number, DivisorArg Args::* divisor) {
  Builder& b = number.builder();
  const auto read = [&](size_t offset) {
    return b.argument(ir::kI32, argument_offset(divisor) + offset).to(ir::kI64);
  };
  return (number.to(ir::kI64) * read(offsetof(DivisorArg, multiplier)) >> read(offsetof(DivisorArg, shift)))
      .to(ir::kI32);
}

struct Tensor {
  template <class Args>
  Tensor(Builder& b, TensorArg Args::* tensor, ir::Site site = ir::Site::current()) {
    const auto read = [&](size_t offset) {
      return b.argument(ir::kI64, argument_offset(tensor) + offset, site);
    };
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
