// Running totals of a wave's rows, for invariant numerics.
#pragma once

#include <functional>

#include "templates/attention/fold.h"
#include "templates/attention/ranges.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// A total is as large as the output. It is in registers if they have room. Otherwise as much as fits is in
// shared memory, and the rest in private memory. The hardware provides that for the resident threads only,
// whereas the workspace would need room for every row of the launch.
struct TotalPlace {
  bool in_registers = false;
  int shared_chunks = 0;  // For each thread.
  int shared_offset_bytes = 0, private_offset_bytes = 0;
};

// For each thread.
int total_bytes(const Variant& variant);

RowState some_of(const RowState& state, Range<int> elements);

class Total {
 public:
  // Gives some of a lane's elements of one row.
  using Source = std::function<RowState(int lane_row, Range<int> elements)>;

  // It starts empty. `wave` counts among those that compute.
  Total(const Variant& variant, TotalPlace place, Value wave);

  // Folds later states in.
  void add(const Source& later);
  void clear();

  Value filled() const { return filled_.get(); }
  // These only once it is filled.
  RowState read(int lane_row, Range<int> elements) const;
  std::vector<RowState> read_all() const;

 private:
  struct Address {
    bool is_shared;
    Value offset;
  };
  Address address(Value pinned_lane, int lane_row, int element) const;
  void write(int lane_row, int first_element, const RowState& state, bool with_stats) const;

  Builder& b_;
  TotalPlace place_;
  int lane_rows_, elements_, threads_;
  Value wave_;
  Var filled_;
  std::vector<Vars> rows_;  // If it is in registers.
};

}  // namespace attune::inline kernel_parts
