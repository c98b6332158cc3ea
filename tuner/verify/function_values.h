// What a call gives to its score and mask functions, and its block map, on the host.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

// A captured tensor, a block map or page lists. The last axis is contiguous.
struct HostArray {
  using Index = std::array<int, expr::kMaxRank>;

  HostArray() = default;
  HostArray(expr::Element element, const std::vector<int>& sizes, double value)
      : element(element), rank(static_cast<int>(sizes.size())) {
    std::ranges::copy(sizes, this->sizes.begin());
    size_t count = 1;
    for (int size : sizes) count *= size;
    values.assign(count, value);
  }

  // Each index is held to its axis.
  size_t offset_of(const Index& index) const {
    size_t offset = 0;
    for (int axis = 0; axis < rank; ++axis)
      offset = offset * sizes[axis] + std::clamp(index[axis], 0, sizes[axis] - 1);
    return offset;
  }
  Index index_of(size_t offset) const {
    Index index{};
    for (int axis = rank - 1; axis >= 0; offset /= sizes[axis--])
      index[axis] = static_cast<int>(offset % sizes[axis]);
    return index;
  }
  double operator[](const Index& index) const { return values[offset_of(index)]; }
  double& operator[](const Index& index) { return values[offset_of(index)]; }

  expr::Element element = expr::Element::kU8;
  int rank = 0;
  Index sizes = {1, 1, 1, 1};
  std::vector<double> values = {0};  // Each is exact in the element's type.
};

struct FunctionValues {
  // Each capture that the Problem names is a single 1, and every block is partial.
  explicit FunctionValues(const Problem& problem) {
    const Captures named = captures_of(problem.score_mod, problem.mask_mod);
    for (size_t number = 0; number < tensors.size(); ++number) {
      if (const auto& tensor = named.tensors[number])
        tensors[number].emplace(tensor->element, std::vector(tensor->rank, 1), 1);
    }
    std::ranges::copy(named.floats, floats.begin());
    std::ranges::copy(named.ints, ints.begin());
  }

  std::array<std::optional<HostArray>, expr::kMaxTensors> tensors;
  std::array<float, expr::kMaxScalars> floats{};
  std::array<int32_t, expr::kMaxScalars> ints{};
  HostArray block_map{expr::Element::kU8, {1, 1, 1, 1}, 1};
};

inline bool has_functions(const Problem& problem) {
  return problem.score_mod || problem.mask_mod || problem.has_block_map();
}

// Where a function is asked.
struct Pair {
  int sequence = 0;
  int head = 0;
  int query = 0;
  int key = 0;
  Lengths lengths;
};

}  // namespace attune
