// What a kernel needs from a GPU: matrix products, and the pipeline that feeds them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "templates/tile/plan.h"
#include "templates/tile/sweep.h"

namespace attune::inline kernel_parts {

// `count` rows or columns from first + skip on. `first` is the same in all lanes, and a multiple of a power
// of two that is at least skip + count, so that `skip` can be an instruction's immediate.
struct Extent {
  Value first;
  int count;
  int skip = 0;
};

// A factor of a product: a tile that Target::to_operand made, a held matrix, or part of a stream's block.
// Only the last can be transposed, or be the right factor. For a tile's transpose, compute it transposed.
struct Operand {
  enum class Place { kRegisters, kHeld, kStream };

  Place place;
  int index = 0;         // Of the held matrix or the stream.
  Extent rows, columns;  // Before it is transposed.
  Tile tile;
  bool is_transposed = false;
  bool is_kept = false;  // Whether a later product reads this block too. Otherwise this one frees it.

  Operand(const Tile& tile)
      : place(Place::kRegisters), rows{{}, tile.rows()}, columns{{}, tile.columns()}, tile(tile) {}
  Operand(Place place, int index, Extent rows, Extent columns)
      : place(place), index(index), rows(rows), columns(columns) {}

  Operand transposed() const;
};

// An operand as a product reads it: the depth is the dimension that is summed over, and the other is outer.
struct Factor : Operand {
  bool sums_over_rows;

  const Extent& outer() const { return sums_over_rows ? columns : rows; }
  const Extent& depth() const { return sums_over_rows ? rows : columns; }
};

// A product that has started. Only the target looks inside.
struct Pending {
  int number;
  std::optional<Tile> sum;
  Factor left, right;
};

// A kernel's body, as the parts that different waves may run.
struct Roles {
  ir::Body prologue;  // All waves run this first, once the kernel before has ended. Optional.
  // Names the sweeps that `compute` will begin, in the same order, for waves that only copy.
  std::function<void(const std::function<void(const Sweep&)>&)> for_each_sweep;
  ir::Body compute;
};

// A sweep is begin_sweep, then a step for each block, and one more if a stream lags. A step is begin_step,
// the start of its products, and end_step; they take each stream's next block, in the streams' order.
//
// A product may run at any time from its start to its finish, and products finish in the order of starting.
// If a stream lags, they finish after end_step. No branch or loop may hold only part of a step.
class Target {
 public:
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  // Builds the whole of the kernel. All that follows is called from within `compute`.
  virtual void run(const Roles& roles) = 0;

  // Fetches the first blocks, and the held matrices.
  virtual void begin_sweep(const Sweep& sweep) = 0;
  // `block` is the one that the streams with no lag give. The extra last step has none.
  virtual void begin_step(std::optional<Value> block) = 0;
  virtual void end_step() = 0;
  // After the last product has finished, if another sweep may follow and no stream lags.
  virtual void end_sweep() {}

  // Whether the wave is needed for the first `rows` of the spec's rows. If not, it may sit a sweep out: it
  // then does its share of the copying and the waiting, and no product.
  Value is_needed_for(Value rows) const;
  void sit_out(const Sweep& sweep);
  // Within a step, in place of the products on a stream's block.
  void pass_over(int stream);

  // The wave's rows of it.
  Operand held(int index) const;
  // Part of the stream's block of the step in which it is used. Either extent may be left whole.
  Operand block(int stream, std::optional<Extent> rows = {}, std::optional<Extent> columns = {}) const;
  // One of the values that come with this step's rows, for each of a lane's columns of a product with a
  // block, transposed. It is there from the start of the first stream's first product until its block is
  // freed.
  virtual ColumnValues row_values(int index) const = 0;
  // Rounds an f32 tile to the operands' type.
  virtual Tile to_operand(const Tile& tile) const = 0;

  // Starts sum + left * right in f32, for the wave's rows; with no sum, the product alone. With kWgmmaRows,
  // the four waves of a warpgroup must have consecutive rows and the same right factor.
  Pending start(const std::optional<Tile>& sum, const Operand& left, const Operand& right,
                ir::Site site = ir::Site::current());
  // With kWgmmaRows: adds left * right to the only running product, without waiting for it. That product must
  // keep its blocks, and the result stands in its place.
  Pending extend(const Pending& product, const Operand& left, const Operand& right,
                 ir::Site site = ir::Site::current());
  Tile finish(const Pending& product, ir::Site site = ir::Site::current());

  // The sum of products over a block's rows, with its columns in the order that its layout says.
  Tile in_order(const Tile& sum) const;

  // These three are for a target with waves that only copy. Among those, one thread runs `make`, and all get
  // its i32.
  virtual Value broadcast(const std::function<Value()>& make);
  // They run ahead, and can post i32 words that are the same in all of them, for the computing waves to
  // collect.
  virtual void post(const Values& words);
  virtual Values collect(int count);

  // Among the waves that compute.
  virtual void barrier() = 0;
  // Gives every wave each wave's values, lane by lane. They pass through shared memory from `offset_bytes`
  // on. A barrier must follow all earlier reads of that place.
  std::vector<Registers> exchange(int offset_bytes, const Registers& own);

  const TargetSpec spec;
  const Plan plan;
  const Value wave;                  // Among those that compute.
  const Value row_share, first_row;  // The wave's, of the spec's rows.

 protected:
  Target(const TargetSpec& spec, Value wave);

  // Makes the stream's next block readable.
  virtual void acquire(int stream) = 0;
  // Says that the wave has done with that block.
  virtual void release(int /*stream*/) {}
  virtual void multiply(Pending& product) = 0;
  // `later` products have started after this one.
  virtual Tile await(const Pending& product, int later) = 0;

  // The streams whose blocks the product is the last to read.
  static std::vector<int> freed_by(const Pending& product);
  Tile rounded(const Tile& tile) const;

  Builder& b;

 private:
  std::vector<bool> acquired_;  // For each stream.
  int started_ = 0, finished_ = 0;
};

// Call this first in a kernel whose entry has the occupancy's threads and shared memory.
std::unique_ptr<Target> make_target(Builder& b, const TargetSpec& spec, const Occupancy& occupancy);

}  // namespace attune::inline kernel_parts
