// Hopper's pipeline: the first warpgroup only copies Q, K and V into rings of shared memory, and the waves
// after it only compute. The copies are cp.async, which takes any address for each row and so any page size.
#pragma once

#include "templates/parts/kv_source.h"
#include "templates/targets/hopper_ring.h"
#include "templates/targets/plan.h"
#include "templates/targets/target.h"

namespace attune {

// All of a Target but its products.
class HopperPipeline : public Target {
 public:
  HopperPipeline(Builder& b, const Variant& variant);

  void for_each_work(const std::function<void(const Work&)>& body) final;
  Value wave() const final { return wave_ - kWarpgroupWaves; }
  void barrier() final;

 protected:
  // Named barriers from here on are free for the products.
  static constexpr int kFirstFreeBarrier = 2;

  // Runs once in each computing wave, before its first work.
  virtual void begin_computing() {}

  // The four 8 x 8 quarters of the 16 x 16 matrix at a row and a column of a tile, the left two first.
  // `first` is from `matrix_origin`.
  Values load_matrix(const SharedTile& tile, Value first, int row, int column, bool transpose) const;
  Value matrix_origin(const SharedTile& tile, Value tile_offset, Value first_row) const;

  // The wave's rows of Q as left operands, [16 rows][16 channels]. Releases the shared copy.
  std::vector<std::vector<Values>> take_queries();

  // The left operand for 16 rows and 16 keys of weights.
  static Values weight_operand(const Tile& weights, int row, int key);

  const StagePlan plan;
  Ring queries;
  Ring keys;
  Ring values;

 private:
  void each_work(const std::function<void(const Work&)>& body) const;
  void copy_queries(const Work& work);
  void copy_work(const Work& work);
  void copy_block(Ring& ring, const SharedTile& tile, const std::vector<KvRow>& looked_up);
  void copy_row(const SharedTile& tile, Value first_chunk, Value row_address) const;

  Value wave_;
};

}  // namespace attune
