// Products by wgmma: four waves together, in the background, reading shared memory directly.
//
// No proxy fence follows the wait for a stage, as in CUTLASS's and FlashAttention-3's cp.async pipelines. The
// fence that PTX 8.6 has for this case assembles to a NOP on sm_90a, and the older one is a full memory
// barrier.
#include <fmt/format.h>

#include "generator/wave.h"
#include "templates/tile/hopper/pipeline.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kAddressRange = 1 << 18;  // Of shared memory, in a descriptor.

// A warpgroup's accumulator alternates between a lane's two rows, two columns at a time.
Values to_registers(const Tile& tile) {
  Values registers;
  for (size_t element = 0; element < tile[0].size(); element += 2) {
    registers.insert(registers.end(),
                     {tile[0][element], tile[0][element + 1], tile[1][element], tile[1][element + 1]});
  }
  return registers;
}

Tile from_registers(const MatrixLayout& layout, const Values& registers) {
  Tile tile{layout, ir::kF32, Registers(2)};
  for (size_t index = 0; index < registers.size(); ++index) tile[index / 2 % 2].push_back(registers[index]);
  return tile;
}

// "$first, $first+1, ..."
std::string operand_list(size_t first, size_t count) {
  std::string list;
  for (size_t index = first; index < first + count; ++index)
    list += fmt::format("{}${}", list.empty() ? "" : ", ", index);
  return list;
}

// Runs `text` with $0 onward naming `results` f32 registers, and the inputs after them. Where `tied` is not
// empty, those registers start with its values.
Values on_registers(Builder& b, const std::string& text, size_t results, const Values& tied, Values inputs) {
  std::string constraints;
  for (size_t index = 0; index < results; ++index) constraints += "=f,";
  for (Value input : inputs) constraints += input.type() == ir::kI64 ? "l," : "r,";
  for (size_t index = 0; index < tied.size(); ++index) constraints += fmt::format("{},", index);
  inputs.insert(inputs.end(), tied.begin(), tied.end());
  return b.assembly(text, constraints + "~{memory}", Builder::Types(results, ir::kF32), inputs);
}

class HopperWgmma final : public HopperPipeline {
 public:
  using HopperPipeline::HopperPipeline;

  // Staggered warpgroups start their products in rotation, so that the tensor cores always have some to run.
  void begin_step(std::optional<Value> block) override {
    HopperPipeline::begin_step(block);
    if (spec.stagger) rotation_barrier("bar.sync", warpgroup());
  }

  void end_step() override {
    if (spec.stagger) let_next_warpgroup_start();
  }

 private:
  void multiply(Pending& product) override {
    b.op("nvvm.wgmma.fence.aligned", {}, {});
    const Stored right = stored(product.right);
    const Tile* tile = in_registers(product.left);
    const Value left_origin =
        product.left.place == Operand::Place::kRegisters ? Value() : warpgroup_origin(product.left, right);
    const Value right_origin = origin(right);

    const int columns = product.right.outer().count;
    const bool transposes_left = !tile && stored(product.left).depth_is_rows;
    // In fp8 the instruction keeps only 13 bits of a sum, which would lose a long row's later keys
    // altogether. So each such product starts from nothing, and is added in f32.
    const DataType type = spec.type_of(product.right.index);
    if (is_fp8(type)) earlier_sum_ = std::exchange(product.sum, std::nullopt);
    Values sums = product.sum ? to_registers(*product.sum) : Values{};
    for (int slab = 0; slab < slabs(product.right); ++slab) {
      const Values left =
          tile ? fragment_of(*tile, 0, slab) : Values{descriptor(stored(product.left), left_origin, slab)};
      sums = wgmma(type, sums, columns, left, descriptor(right, right_origin, slab), transposes_left,
                   right.depth_is_rows);
    }
    b.op("nvvm.wgmma.commit.group.sync.aligned", {}, {});
    product.sum = from_registers(plan.layout, sums);
  }

  Tile await(const Pending& product, int later) override {
    // The block is known to be there, but this wait ends a basic block. That stops ptxas from moving the
    // product's wait ahead of the vector work that should run under it. Staggered warpgroups have each
    // other's products to run under, and gain more by freeing the stage early.
    if (!spec.stagger && spec.streams[product.right.index].lag > 0) acquire(product.right.index);
    // The sums pass through the wait, so that no use of them can move ahead of it.
    const Values sums = to_registers(*product.sum);
    Values done =
        on_registers(b, fmt::format("wgmma.wait_group.sync.aligned {};", later), sums.size(), sums, {});
    free_blocks(product);
    if (is_fp8(spec.type_of(product.right.index)) && earlier_sum_)
      std::ranges::transform(to_registers(*std::exchange(earlier_sum_, std::nullopt)), done, done.begin(),
                             std::plus());
    return from_registers(plan.layout, done);
  }

  void begin_computing() override {
    if (spec.stagger) b.when(equal(warpgroup(), warpgroups() - 1), [&] { let_next_warpgroup_start(); });
  }

  int warpgroups() const { return spec.waves / kWarpgroupWaves; }
  Value warpgroup() const { return wave / kWarpgroupWaves; }

  // Each warpgroup has a barrier, at which it waits and the one before it arrives.
  void rotation_barrier(const char* instruction, Value whose) const {
    b.assembly(fmt::format("{} $0, {};", instruction, 2 * kWarpgroupWaves * wave_size(spec.arch)),
               "r,~{memory}", {}, {whose + kFirstFreeBarrier});
  }

  void let_next_warpgroup_start() const { rotation_barrier("bar.arrive", (warpgroup() + 1) % warpgroups()); }

  Value origin(const Stored& matrix) const {
    const Value tile_offset = matrix.ring.offset();
    return tile_offset + matrix.layout.offset(matrix.rows.first, matrix.columns.first * matrix.element_bytes);
  }

  // The instruction takes the left factor's rows of all four waves.
  Value warpgroup_origin(Factor left, const Stored& right) const {
    const bool is_held = left.place == Operand::Place::kHeld;
    Value& first = (left.sums_over_rows ? left.columns : left.rows).first;
    first = (is_held ? row_share / kWarpgroupWaves : first / kWgmmaRows) * kWgmmaRows;
    const Value start = origin(stored(left));
    // This adds 0, but ptxas cannot tell. It would keep each of a held matrix's descriptors in uniform
    // registers for the whole sweep, and run out of them.
    return is_held ? start + pin(right.ring.offset()) / kAddressRange * 16 : start;
  }

  // Names a slab of a matrix, whose swizzle is that of its panel's width. Addresses and strides are in units
  // of 16 bytes.
  Value descriptor(const Stored& matrix, Value origin, int slab) const {
    const SharedLayout& tile = matrix.layout;
    const auto [row, byte] = slab_start(matrix, 0, slab);
    const int64_t swizzle = tile.panel_bytes == 128 ? 1 : tile.panel_bytes == 64 ? 2 : 3;
    const int panel_stride = tile.panel_stride_bytes() / 16, eight_rows_stride = 8 * tile.panel_bytes / 16;
    const Value low =
        shared_address(origin) % kAddressRange / 16 + (tile.offset(row, byte) / 16 + (panel_stride << 16));
    return concat({low, b.constant(ir::kI32, swizzle << 30 | eight_rows_stride)}).bits_as(ir::kI64);
  }

  // `sums` plus a 64 x `columns` product of one slab; or the product alone, if `sums` is empty. The left
  // operand is four registers or a descriptor. A descriptor's depth runs along a row unless it is transposed.
  Values wgmma(DataType dtype, const Values& sums, int columns, Values left, Value right,
               bool transposes_left, bool transposes_right) const {
    const size_t count = columns / 2;
    const bool is_tile = left.size() > 1;
    const char* form = is_fp8(dtype)              ? "k32.f32.e4m3.e4m3"
                       : dtype == DataType::kBf16 ? "k16.f32.bf16.bf16"
                                                  : "k16.f32.f16.f16";
    // fp8 cannot be transposed.
    std::string transposes = is_tile ? "" : fmt::format(", {:d}", transposes_left);
    transposes = is_fp8(dtype) ? "" : fmt::format("{}, {:d}", transposes, transposes_right);
    const std::string text =
        fmt::format("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, ${}, {:d}, 1, 1{};", columns, form,
                    operand_list(0, count),
                    is_tile ? "{" + operand_list(count, left.size()) + "}" : operand_list(count, 1),
                    count + left.size(), !sums.empty(), transposes);
    left.push_back(right);
    return on_registers(b, text, count, sums, left);
  }

  std::optional<Tile> earlier_sum_;  // What the running fp8 product is to be added to.
};

}  // namespace

std::unique_ptr<Target> make_hopper_wgmma(Builder& b, const TargetSpec& spec, const Occupancy& occupancy) {
  return std::make_unique<HopperWgmma>(b, spec, occupancy);
}

}  // namespace attune::inline kernel_parts
