#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>

#include "core/fields.h"

namespace attune {

enum class DataType { kBf16, kFp16 };

constexpr std::array<std::string_view, 2> enum_names(DataType) { return {"bf16", "fp16"}; }

constexpr int element_bytes(DataType) { return 2; }

enum class KvStorage {
  kPacked,  // [tokens, heads, dim], with cu_seqlens_k
  kPaged,   // [pages, page size, heads, dim], with a block table and seq_lens
};

constexpr std::array<std::string_view, 2> enum_names(KvStorage) { return {"packed", "paged"}; }

enum class Numerics { kFast, kInvariant };

constexpr std::array<std::string_view, 2> enum_names(Numerics) { return {"fast", "invariant"}; }

// The page size of a paged Problem whose kernels take the real one as an argument, and of a packed one.
inline constexpr int kAnyPageSize = 0;
inline constexpr int kMaxPageSize = 1 << 24;

// What is computed. Every kernel of a Problem is right for every Shape; they differ only in speed.
struct Problem {
  DataType dtype = DataType::kBf16;
  int head_dim = 128;
  int head_dim_v = 128;
  KvStorage kv = KvStorage::kPacked;
  int page_size = kAnyPageSize;
  bool causal = false;  // Aligned bottom-right: query i sees keys up to i + seqlen_kv - seqlen_q.
  Numerics numerics = Numerics::kFast;

  bool paged() const { return kv == KvStorage::kPaged; }
  auto operator<=>(const Problem&) const = default;
};

// The name, which is also the stored form and what is hashed:
// "dtype=bf16,head_dim=128,head_dim_v=128,kv=paged,page_size=16,causal=1".
std::string to_string(const Problem& problem);
Problem parse_problem(std::string_view text);

// Throws InputError if the Problem has no meaning. Whether a template can build it is another question.
void validate(const Problem& problem);

}  // namespace attune
