// The blocks that a sweep visits, out of many candidates. Each wave makes the set for itself, as a bitmap in
// its lanes' registers, so it needs no memory and no launch of its own.
//
// A bit stands for a cell. That is one candidate, or a power of two of them if there are more than 32 for
// each lane. All of a cell's candidates are visited if any has to be.
#pragma once

#include <functional>

#include "templates/function/intervals.h"

namespace attune::inline kernel_parts {

// All lanes must be active for all of it.
class BlockSet {
 public:
  struct Member {
    Value candidate;
    Value is_full;  // Whether its cell's Cover has `all`.
  };

  // The candidates are numbered from 0. `cover` is given each lane's cell of them, which is not empty.
  BlockSet(Value candidates, const std::function<Cover(const Range<Value>& cell)>& cover);

  Value size() const { return size_; }
  // They are in ascending order. The result has no meaning for an index outside the set.
  Member operator[](Value index) const;

 private:
  Value cell_log2_, size_;
  Value seen_, full_;  // This lane's 32 cells.
  Value rank_;         // How many cells the lanes below have.
};

}  // namespace attune::inline kernel_parts
