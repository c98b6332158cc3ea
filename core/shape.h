#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace attune {

inline constexpr int kMaxBatch = 1 << 30;
inline constexpr int kMaxHeads = 4096;
inline constexpr int kMaxSeqlen = 1 << 30;

inline constexpr int kMaxMixedBatch = 4096;

// Of one sequence. The keys include the queries' own.
struct Lengths {
  int q = 0;
  int kv = 0;

  auto operator<=>(const Lengths&) const = default;
};

// The sizes of a launch. For a ragged batch the lengths are those of its longest sequences.
struct Shape {
  int batch = 1;
  int heads_q = 1;
  int heads_kv = 1;
  int seqlen_q = 1;
  int seqlen_kv = 1;
  std::vector<Lengths> mix;  // Each sequence's, if they are known and differ. `with_lengths` sets it.

  bool is_mixed() const { return !mix.empty(); }
  std::vector<Lengths> lengths() const;
  int64_t tokens_q() const;
  int64_t tokens_kv() const;
  // Query heads for each KV head. Query head h reads KV head h / group_size().
  int group_size() const { return heads_q / heads_kv; }
  // Whether a sequence has so few queries that the decode template is worth trying.
  bool is_decode() const { return seqlen_q <= 8 || seqlen_q <= 32 / group_size(); }
  auto operator<=>(const Shape&) const = default;
};

// The Shape with those heads and these sequences.
Shape with_lengths(const Shape& heads, std::vector<Lengths> lengths);

// "1x300*2+64x512": two sequences of 1 query and 300 keys, and one of 64 and 512. Spaces may stand for '+'.
std::string to_string(const std::vector<Lengths>& mix);
std::vector<Lengths> parse_lengths(std::string_view text);

// "batch=8,heads_q=8,heads_kv=2,seqlen_q=1,seqlen_kv=4096", and for a mix ",length_mix=" and its text.
std::string to_string(const Shape& shape);
Shape parse_shape(std::string_view text);
// For people, a mix is only counted: "2111 queries, 180233 keys", or "" for a Shape that has none.
std::string mix_summary(const Shape& shape);
std::string summary(const Shape& shape);

// Throws InputError for a size out of range, or heads that do not divide. Batch and lengths may be 0.
void validate(const Shape& shape);

}  // namespace attune
