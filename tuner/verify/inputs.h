// Attention's inputs and results on the host, apart from how a device lays them out.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/problem.h"
#include "core/shape.h"
#include "runtime/call.h"
#include "tuner/verify/function_values.h"
#include "tuner/verify/reach.h"

namespace attune {

// One query token of one query head. `position` counts within the sequence.
struct Row {
  int sequence = 0;
  int position = 0;
  int head = 0;

  auto operator<=>(const Row&) const = default;
};

struct RowResult {
  std::vector<double> o;
  double lse = 0;
  double largest_score = 0;  // Only if the Problem asks for it.

  bool operator==(const RowResult&) const = default;
};

using Results = std::map<Row, RowResult>;

// A float for each sequence and head.
class HeadValues {
 public:
  HeadValues(int batch, int heads, float value) : heads_(heads), values_(size_t{1} * batch * heads, value) {}

  float& operator()(int sequence, int head) { return values_.at(size_t{1} * sequence * heads_ + head); }
  float operator()(int sequence, int head) const { return values_.at(size_t{1} * sequence * heads_ + head); }
  int heads() const { return heads_; }
  std::span<float> all() { return values_; }
  std::span<const float> all() const { return values_; }

 private:
  int heads_;
  std::vector<float> values_;
};

// The axes along which rows share one bias.
struct Broadcast {
  bool sequences = false;
  bool tokens = false;
  bool heads = false;
};

// Keys are numbered after any that kv_starts skips. With token lists each entry is a key, and those of the
// second pool come last. What belongs to a feature has no effect without it.
class Inputs {
 public:
  // Every value starts as 0, every descale as 1, the scale as head_dim^-0.5, and no mask hides a key. If
  // `with_data` is given, only the sequences in it have Q, K, V, a bias and a tree mask; the others are
  // poison on the device, and cost the host little.
  Inputs(const Problem& problem, int heads_q, int heads_kv, std::vector<Lengths> lengths,
         const std::optional<std::vector<int>>& with_data = std::nullopt, Broadcast broadcast = {});

  const Problem& problem() const { return problem_; }
  const Shape& shape() const { return shape_; }  // With the longest lengths.
  const std::vector<Lengths>& lengths() const { return lengths_; }
  bool has_data(int sequence) const { return tensors_.contains(sequence); }
  Broadcast broadcast() const { return broadcast_; }

  // The channels of one token and head, before their descale. The device gets them rounded to their type.
  // With v_in_k, V is a view of K.
  std::span<float> q(int sequence, int position, int head);
  std::span<float> k(int sequence, int position, int head);
  std::span<float> v(int sequence, int position, int head);
  std::span<const float> q(int sequence, int position, int head) const;
  std::span<const float> k(int sequence, int position, int head) const;
  std::span<const float> v(int sequence, int position, int head) const;

  // What only the backward pass is given for a row. A dLSE that is 0 throughout is left out of the call.
  template <class Float>
  struct Upstream {
    std::span<Float> o, d_o;
    Float &lse, &d_lse;
  };
  Upstream<float> upstream(const Row& row);
  Upstream<const float> upstream(const Row& row) const;

  // Each has an entry for each of the sequence's keys, or none if the Problem lacks the feature. In a mask, 0
  // hides the key. Token lists have a key mask here, which says which of their entries are skipped.
  std::span<uint8_t> key_mask(int sequence) { return key_masks_.at(sequence); }
  std::span<uint8_t> tree_mask(int sequence, int position);
  std::span<float> bias(int sequence, int position, int head);
  std::span<const uint8_t> key_mask(int sequence) const { return key_masks_.at(sequence); }
  std::span<const uint8_t> tree_mask(int sequence, int position) const;
  std::span<const float> bias(int sequence, int position, int head) const;

  bool keeps(int sequence, int key) const {
    return key_masks_[sequence].empty() || key_masks_[sequence][key] != 0;
  }
  int first_kept(int sequence) const;  // The sequence's length if there is none.
  Reach reach(int sequence, int position) const;
  int first_pool_keys(int sequence) const { return lengths_[sequence].kv - second_pool_keys[sequence]; }
  DataType kv_dtype(int sequence, int key) const {
    return key < first_pool_keys(sequence) ? problem_.kv_dtype() : problem_.second_kv_dtype();
  }
  // With page lists: for each of the sequence's pages, whether the KV head sees it.
  std::vector<bool> listed_pages(int sequence, int head_kv) const;
  int32_t dropout_sequence_id(int sequence) const {
    return dropout_sequence_ids.empty() ? sequence : dropout_sequence_ids.at(sequence);
  }

  // The rows of the sequences that have data.
  std::vector<Row> rows() const;

  // Makes Q, K, V, the bias and the backward pass's O and dO unit normal.
  void randomize(uint64_t seed);
  // Rounds K to what its records hold, if it has any.
  void round_to_records();

 private:
  struct Tensors {
    std::vector<float> q, k, v, o, d_o;  // [token, head, channel]
    std::vector<float> lse, d_lse;       // [token, head]
    std::vector<uint8_t> tree_mask;
  };

  Problem problem_;
  Shape shape_;
  std::vector<Lengths> lengths_;
  Broadcast broadcast_;
  std::map<int, Tensors> tensors_;
  std::vector<std::vector<uint8_t>> key_masks_;
  std::map<int, std::vector<float>> biases_;  // [token, head, key]

 public:
  Call scalars{};                      // Only its scale, its scalar features and dropout_first_head count.
  std::vector<float> sinks;            // By query head.
  HeadValues alibi_slopes, q_descale;  // By query head.
  HeadValues k_descale, v_descale;
  std::array<uint64_t, 2> dropout_seed{};
  std::vector<int32_t> dropout_sequence_ids;  // If there are none, they count from 0.
  FunctionValues functions;
  HostArray page_lists;               // At first they have every page, from the last.
  std::vector<int> second_pool_keys;  // By sequence. At first a window's worth are left to the first pool.
};

}  // namespace attune
