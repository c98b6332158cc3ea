// Hopper's pipeline: the first warpgroup only copies into rings of shared memory, and the waves after it only
// compute. A plain copy is cp.async, which takes any address for each row and so any page size.
#pragma once

#include <utility>

#include "templates/tile/hopper/hopper.h"
#include "templates/tile/hopper/ring.h"
#include "templates/tile/row_addresses.h"

namespace attune::inline kernel_parts {

// All of a Target but its products.
class HopperPipeline : public Target {
 public:
  HopperPipeline(Builder& b, const TargetSpec& spec, const Occupancy& occupancy);

  void run(const Roles& roles) final;
  Value broadcast(const std::function<Value()>& make) final;
  void post(const Values& words) final;
  Values collect(int count) final;
  void barrier() final;
  void begin_sweep(const Sweep& sweep) final;
  void begin_step(std::optional<Value> block) override;
  void end_sweep() override;
  ColumnValues row_values(int index) const final;
  Tile to_operand(const Tile& tile) const final;

 protected:
  // Named barriers from here on are free for the products.
  static constexpr int kFirstFreeBarrier = 2;
  // A slab is the part of the depth that one matrix instruction takes: this much of each row, of any type.
  static constexpr int kSlabBytes = 32;

  // Where a factor lies in shared memory, in the rows and bytes of its layout there.
  struct Stored {
    const SharedLayout& layout;
    const Ring& ring;
    bool depth_is_rows;  // Then the instruction must transpose it.
    Extent rows, columns;
    int element_bytes;
  };

  // Runs once in each computing wave, before its first sweep.
  virtual void begin_computing() {}
  void acquire(int stream) final { streams[stream].wait_until_full(); }
  void release(int stream) final;
  void free_blocks(const Pending& product);

  int element_bytes() const { return attune::element_bytes(spec.type); }
  int slabs(const Factor& factor) const {
    return factor.depth().count * stored(factor).element_bytes / kSlabBytes;
  }
  Stored stored(const Factor& factor) const;
  // The row and byte, from a factor's first, at which a slab begins for an offset in its outer dimension.
  std::pair<int, int> slab_start(const Stored& matrix, int outer, int slab) const;

  // A fragment is a lane's four words of one slab, for 16 of the outer dimension. The first two are from the
  // slab's first half, and the even ones from the first 8 of the 16. `origin` is from fragment_origin.
  Values load_fragment(const Stored& matrix, Value origin, int outer, int slab) const;
  Value fragment_origin(const Stored& matrix) const;
  static Values fragment_of(const Tile& tile, int row, int slab);
  // The tile that a left factor is in, or null if it is in shared memory.
  const Tile* in_registers(const Factor& left) const;

  std::vector<Ring> streams;

 private:
  void send(const Ring& ring, const std::function<Values()>& make) const;
  Values receive(Ring& ring, int count) const;
  void copy_sweep(const Sweep& sweep);
  void prefetch(const StreamSpec& stream, const std::vector<RowAddress>& looked_up) const;
  void convert_sweep(const Sweep& sweep);
  RowAddresses addresses_of(const Sweep& sweep) const;
  void stage_sweep(const Sweep& sweep);
  void copy_held(const Sweep& sweep);
  void copy_values(const Sweep& sweep, Value block) const;
  Value values_offset() const;
  void widen_row(int index, Value row, Value address) const;
  void copy_block(const SharedLayout& tile, Value tile_offset, int columns,
                  const std::vector<RowAddress>& looked_up, bool in_halves = false) const;
  void copy_pieces(int stream, Value looked_up);
  // The row has `columns`, and the rest may be anything finite. With `is_used` the rest is zeros, and so is
  // all of a row that is not used. Without it, `in_halves` suits an address that is aligned to only half a
  // chunk.
  void copy_row(const SharedLayout& tile, Value tile_offset, Value row, Value address, int columns,
                std::optional<Value> is_used = {}, bool in_halves = false) const;
  void publish_stores(Ring& ring) const;
  Value copying_wave() const { return wave + kWarpgroupWaves; }

  Occupancy occupancy_;
  std::vector<Ring> held_;
  Ring broadcast_, post_;
  std::vector<Tile> held_tiles_;  // For those that are in registers.
};

}  // namespace attune::inline kernel_parts
