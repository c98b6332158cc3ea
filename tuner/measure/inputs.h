// Attention's inputs and results on the host, apart from how a device lays them out.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

struct Lengths {
  int q = 0;
  int kv = 0;
};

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

  bool operator==(const RowResult&) const = default;
};

using Results = std::map<Row, RowResult>;

class Inputs {
 public:
  // Every value starts as 0, and the scale as head_dim^-0.5. If `with_data` names sequences, only they have
  // values; the others are poison on the device, and cost the host nothing.
  Inputs(const Problem& problem, int heads_q, int heads_kv, std::vector<Lengths> lengths,
         std::span<const int> with_data = {});

  const Problem& problem() const { return problem_; }
  const Shape& shape() const { return shape_; }  // With the longest lengths.
  const std::vector<Lengths>& lengths() const { return lengths_; }
  bool has_data(int sequence) const { return tensors_.contains(sequence); }

  float scale() const { return scale_; }
  void set_scale(float scale) { scale_ = scale; }

  // The channels of one token and head. The device gets them rounded to the Problem's type.
  std::span<float> q(int sequence, int position, int head);
  std::span<float> k(int sequence, int position, int head);
  std::span<float> v(int sequence, int position, int head);
  std::span<const float> q(int sequence, int position, int head) const;
  std::span<const float> k(int sequence, int position, int head) const;
  std::span<const float> v(int sequence, int position, int head) const;

  // A query sees the keys below this.
  int visible_keys(int sequence, int position) const;
  // The rows of the sequences that have data.
  std::vector<Row> rows() const;

  // Makes every value unit normal.
  void randomize(uint64_t seed);

 private:
  struct Tensors {
    std::vector<float> q, k, v;  // [token, head, channel]
  };

  Problem problem_;
  Shape shape_;
  std::vector<Lengths> lengths_;
  float scale_;
  std::map<int, Tensors> tensors_;
};

}  // namespace attune
