#include "templates/tile/target.h"

#include <stdexcept>

#include "generator/wave.h"
#include "templates/tile/cdna/cdna.h"
#include "templates/tile/elements.h"
#include "templates/tile/hopper/hopper.h"
#include "templates/tile/mailbox.h"

namespace attune::inline kernel_parts {
namespace {

constexpr const char* kNoCopyingWaves = "this target has no waves that only copy";

Value share_of_rows(const TargetSpec& spec, Value wave) {
  const int shares = spec.rows / spec.rows_per_wave;
  return shares == spec.waves && shares > 1 ? wave : wave % shares;
}

}  // namespace

std::unique_ptr<Target> make_target(Builder& b, const TargetSpec& spec, const Occupancy& occupancy) {
  const auto make_hopper = spec.matrix_rows == kWgmmaRows ? make_hopper_wgmma : make_hopper_mma;
  return by_family(spec.arch, make_cdna, make_hopper)(b, spec, occupancy);
}

Operand Operand::transposed() const {
  Operand result = *this;
  result.is_transposed = !is_transposed;
  return result;
}

Target::Target(const TargetSpec& spec, Value wave)
    : spec(spec),
      plan(make_plan(spec)),
      wave(wave),
      row_share(share_of_rows(spec, wave)),
      first_row(row_share * spec.rows_per_wave),
      b(wave.builder()),
      acquired_(spec.streams.size()) {}

Operand Target::held(int index) const {
  return {Operand::Place::kHeld,
          index,
          {first_row, spec.rows_per_wave},
          {b.i32(0), spec.held[index].padded_columns}};
}

Operand Target::block(int stream, std::optional<Extent> rows, std::optional<Extent> columns) const {
  return {Operand::Place::kStream, stream, rows.value_or(Extent{b.i32(0), spec.block_rows}),
          columns.value_or(Extent{b.i32(0), spec.streams[stream].padded_columns})};
}

Value Target::is_needed_for(Value rows) const {
  if (spec.rows == spec.matrix_rows) return b.constant(ir::kBool, 1);
  return first_row / spec.matrix_rows * spec.matrix_rows < rows;
}

void Target::pass_over(int stream) {
  acquire(stream);
  release(stream);
}

void Target::sit_out(const Sweep& sweep) {
  const auto take_step = [&](std::optional<Value> block, bool is_first) {
    begin_step(block);
    for (int stream = 0; stream < std::ssize(spec.streams); ++stream) {
      if (spec.streams[stream].lag > 0 ? !is_first : block.has_value()) pass_over(stream);
    }
    end_step();
  };
  begin_sweep(sweep);
  take_step(sweep.blocks.begin, /*is_first=*/true);
  b.loop(sweep.blocks.begin + 1, sweep.blocks.end, 1,
         [&](Value block) { take_step(block, /*is_first=*/false); });
  spec.lag() > 0 ? take_step(std::nullopt, /*is_first=*/false) : end_sweep();
}

Value Target::broadcast(const std::function<Value()>& /*make*/) { throw std::logic_error(kNoCopyingWaves); }
void Target::post(const Values& /*words*/) { throw std::logic_error(kNoCopyingWaves); }
Values Target::collect(int /*count*/) { throw std::logic_error(kNoCopyingWaves); }

Tile Target::rounded(const Tile& tile) const {
  Tile words{tile.layout, element_type(spec.tile_type())};
  for (const Values& row : tile.registers) words.registers.push_back(round_operand(row, spec.tile_type()));
  return words;
}

Pending Target::start(const std::optional<Tile>& sum, const Operand& left, const Operand& right,
                      ir::Site site) {
  Pending product{started_++, sum, {left, left.is_transposed}, {right, !right.is_transposed}};
  const int rows = product.left.outer().count, columns = product.right.outer().count;
  require(right.place == Operand::Place::kStream, "the right factor must be a stream's block", site);
  require(left.place == Operand::Place::kStream || !left.is_transposed, "only a block can be transposed",
          site);
  require(left.place != Operand::Place::kRegisters || left.tile.type == element_type(spec.tile_type()),
          "a tile must pass through to_operand", site);
  require(rows == spec.rows_per_wave && product.left.depth().count == product.right.depth().count &&
              (!sum || (sum->type == ir::kF32 && sum->rows() == rows && sum->columns() == columns)),
          "the shapes of the factors and the sum do not fit", site);
  // Only a transposed block has its rows in the order in which an fp8 tile has its columns.
  require(!is_fp8(spec.type) || (left.place == Operand::Place::kRegisters) == product.right.sums_over_rows,
          "in fp8 a tile, and only a tile, multiplies a block that is summed over its rows", site);
  for (const Factor* factor : {&product.left, &product.right}) {
    if (factor->place != Operand::Place::kStream) continue;
    const StreamSpec& stream = spec.streams[factor->index];
    require(factor->sums_over_rows ? stream.sums_over_rows : !plan.transposes(stream),
            "the stream is not stored for a product that sums this way", site);
    if (!acquired_[factor->index]) acquire(factor->index);
    acquired_[factor->index] = true;
  }
  for (int stream : freed_by(product)) acquired_[stream] = false;
  multiply(product);
  return product;
}

Pending Target::extend(const Pending& product, const Operand& left, const Operand& right, ir::Site site) {
  const bool runs_alone = product.number == finished_ && started_ == finished_ + 1;
  require(spec.matrix_rows == kWgmmaRows && runs_alone && freed_by(product).empty(),
          "only wgmma extends a product, which runs alone and keeps its blocks", site);
  started_ = product.number;
  return start(product.sum, left, right, site);
}

Tile Target::finish(const Pending& product, ir::Site site) {
  require(product.number == finished_++, "products finish in the order of starting", site);
  return await(product, started_ - finished_);
}

// Each two MFMAs have the even and the odd ones of their columns.
Tile Target::in_order(const Tile& sum) const {
  if (!spec.gathers_columns()) return sum;
  const int width = sum.layout.sum_width;
  Tile ordered{ordered_layout(spec), sum.type, sum.registers};
  for (int row = 0; row < sum.lane_rows(); ++row) {
    for (int element = 0; element < std::ssize(sum[row]); ++element) {
      const int in_pair = element % (2 * width);
      ordered[row][element] = sum[row][element - in_pair + in_pair % 2 * width + in_pair / 2];
    }
  }
  return ordered;
}

std::vector<int> Target::freed_by(const Pending& product) {
  std::vector<int> streams;
  for (const Factor* factor : {&product.left, &product.right}) {
    if (factor->place == Operand::Place::kStream && !factor->is_kept) streams.push_back(factor->index);
  }
  return streams;
}

std::vector<Registers> Target::exchange(int offset_bytes, const Registers& own) {
  Mailbox{offset_bytes, spec.waves, wave}.write(own);
  barrier();
  std::vector<Registers> all(spec.waves);
  for (int owner = 0; owner < spec.waves; ++owner)
    all[owner] = Mailbox{offset_bytes, spec.waves, b.i32(owner)}.read(own);
  return all;
}

}  // namespace attune::inline kernel_parts
