// Every wave both copies and computes. An MFMA is given the factors swapped, and so computes the transposed
// product: that is what puts a sum's rows across the lanes, as a left operand needs them.
#include <fmt/format.h>

#include <optional>
#include <utility>

#include "generator/wave.h"
#include "templates/tile/cdna/cdna.h"
#include "templates/tile/cdna/mfma_stream.h"
#include "templates/tile/column_values.h"
#include "templates/tile/elements.h"
#include "templates/tile/staging.h"

namespace attune::inline kernel_parts {
namespace {

// Staggering puts an early and a late wave on each SIMD, half a step apart, so that one multiplies while the
// other does vector work. Of the two, the one with the higher priority issues first:
enum Priority {
  kEarlyVectorWork,
  kLateVectorWork,  // The late wave has its products still to do before the barrier.
  kMultiplying,     // Vector work would leave gaps between the MFMAs.
  kFinishing,       // The late wave's last MFMAs must not queue behind the early wave's whole next step.
};

class Cdna final : public Target {
 public:
  Cdna(Builder& b, const TargetSpec& spec, const Occupancy& occupancy)
      : Target(spec, wave_index(b)), stage_(b.i32(0)), stream_(b, this->spec, occupancy.fragments_ahead) {}

  void run(const Roles& roles) override {
    if (roles.prologue) roles.prologue();
    roles.compute();
  }

  void barrier() override { ir::barrier(b); }

  void begin_sweep(const Sweep& sweep) override {
    lane_ = lane_index(b);
    stage_.set(b.i32(0));
    held_.clear();
    for (size_t index = 0; index < spec.held.size(); ++index)
      held_.push_back(load_held(spec.held[index], sweep.held[index]));
    sweep_ = sweep;
    next_values_.emplace(load_values(sweep.blocks.begin));
    staging_.emplace(spec, plan, sweep, wave, /*blank_lagging=*/double_buffered());
    for (int stream = 0; stream < std::ssize(spec.streams); ++stream) {
      if (plan.sends_directly(spec.streams[stream]) && spec.streams[stream].lag == 0)
        staging_->send(stream, stage_.get() + block_offset(stream), sweep.blocks.begin);
    }
    for (size_t index = 0; index < plan.held.size(); ++index) park_held(static_cast<int>(index));
    if (!double_buffered()) return;
    staging_->move_on();
    if (plan.lookup_bytes == 0) staging_->look_up(sweep.blocks.begin + 2);
    fill_stage(stage_.get(), sweep.blocks.begin + 1);
    if (spec.stagger) b.when(is_late(), [&] { barrier(); });
  }

  // With two stages, between two barriers every wave reads one and fills the other. Early waves meet the
  // barrier before their products, and late waves after. With one stage, `acquire` writes each block. A
  // third stage takes the place of the registers, for the blocks that are on their way.
  void begin_step(std::optional<Value> block) override {
    next_ = block ? std::optional(*block + std::min(spec.stages, 2)) : std::nullopt;
    values_ = next_values_->get();
    // At a low priority, the lanes' lookups could wait out the other wave's whole step.
    if (plan.copy.gathered) set_priority(kMultiplying);
    if (next_) staging_->move_on();
    // Loads return in order, so waiting for ids that were asked for first leaves the blocks in flight.
    if (next_ && plan.copy.gathered && plan.lookup_bytes == 0) staging_->look_up(*next_ + 1);
    if (double_buffered()) b.when(is_late() ^ 1, [&] { barrier(); });
    if (!plan.copy.gathered) set_priority(kMultiplying);
    step_block_ = block;
    owed_.assign(spec.streams.size(), spec.lag() == 0);
    halves_sent_ = spec.lag() == 0 ? 0 : 2;
    if (!spec.spreads_copies) pay_copies(/*all=*/true);
  }

  // Without staggering, no other wave hides the vector work that follows a step. So the step's last product
  // is held back until it is awaited, and that work then goes into the gaps between its MFMAs.
  void end_step() override {
    const bool holds_back = !spec.stagger && next_ && stream_.queued() > (double_buffered() ? 1 : 0);
    const int products = stream_.queued() - holds_back;
    if (next_ && double_buffered() && spec.lag() > 0) {
      const auto late_barrier = [&] {
        if_late((spec.priorities ? fmt::format("s_setprio {}\n", int{kFinishing}) : "") +
                "s_waitcnt lgkmcnt(0)\ns_barrier");
      };
      const Value mark = b.i32(0);
      fill_stage(other_stage(), *next_);
      products > 0 ? stream_.run(products, b.take_back(mark), late_barrier) : late_barrier();
      if (products > 0 && !spec.stagger) stream_.drain();
    } else if (products > 0) {
      emit(products);
    }
    if (spec.lag() == 0) pay_copies(/*all=*/true);
    if (!holds_back) leave_stage();
    // No load may land in LDS once the sweep is over.
    if (!next_ && spec.direct_loads) await_loads(b, 0);
    vector_work_mark_ = b.i32(0);
  }

  void end_sweep() override {
    if (spec.spreads_copies) stream_.drain();
    if (spec.direct_loads) await_loads(b, 0);
  }

  // A value that is spread just before its use can become that instruction's DPP operand.
  ColumnValues row_values(int index) const override {
    Values own;
    for (Value values : values_) own.push_back(values.element(index));
    return spread_columns(plan.layout, own);
  }

  Tile to_operand(const Tile& tile) const override {
    Tile operand = rounded(tile);
    const size_t fragment_words = chunk_type(spec.type).count;
    for (Values& row : operand.registers) {
      const Values words = std::exchange(row, {});
      for (size_t index = 0; index < words.size(); index += fragment_words)
        row.push_back(pin(concat(std::span(words).subspan(index, fragment_words))));
    }
    return operand;
  }

 private:
  // A wave that reads only the rows that it wrote waits for no other, and LDS keeps its accesses in order.
  void acquire(int stream) override {
    if (double_buffered()) return;
    if (plan.overlaid && stream_.queued() > 0) emit(stream_.queued());
    const auto meet = [&](bool others) { others ? barrier() : void(b.assembly("", "~{memory}", {}, {})); };
    meet(spec.waves_share_blocks());
    staging_->write(stream, stage_.get() + block_offset(stream));
    if (next_ && !loads_in_halves()) staging_->load(stream, *next_, spec.streams[stream].lag);
    meet(!spec.streams[stream].waves_own_rows);
  }

  void multiply(Pending& product) override {
    const Factor& right = product.right;
    const Tile left = in_registers(product.left);
    const bool is_parked = product.left.place == Operand::Place::kHeld && !plan.held.empty();
    stream_.add(product.sum ? *product.sum : Tile::zeros(b, plan.layout, left.rows(), right.outer().count),
                left, reader_at_use(right, left.layout),
                is_parked ? parked_reader(product.left.index) : nullptr,
                right.sums_over_rows && spec.gathers_columns());
    if (spec.lag() > 0 && !double_buffered() && spec.streams[right.index].lag == 0) emit(1);
    if (spec.lag() == 0 && stream_.queued() == 1) vector_work_mark_ = b.i32(0);
  }

  // With no lag, each product is held back until it is awaited. What was built since it started, and since
  // the product before it, goes into the gaps between its MFMAs.
  Tile await(const Pending& product, int later) override {
    if (stream_.queued() > later) {
      pay_copies(/*all=*/later == 0 && product.sum);
      stream_.run(1, b.take_back(vector_work_mark_, /*by_issue_slots=*/spec.spreads_copies));
      // A sum that goes round the loop is read only after end_sweep.
      if (!spec.spreads_copies || !product.sum) stream_.drain();
      if (takes_turns() && later == 0 && !product.sum) set_priority(kEarlyVectorWork);
      if (spec.lag() > 0) leave_stage();
    }
    const Tile sum{plan.layout, ir::kF32, stream_.take()};
    vector_work_mark_ = b.i32(0);
    return sum;
  }

  FragmentReader reader(const Factor& factor, const MatrixLayout& order) const {
    return fragment_reader(spec, plan, factor, order, stage_.get(), block_offset(factor.index), lane_);
  }

  // With two stages and no lag, reads may begin among the product before, and so ahead of the work in its
  // gaps.
  FragmentReader reader_at_use(const Factor& factor, const MatrixLayout& order) const {
    if (!spec.spreads_copies) return reader(factor, order);
    return [=, this, made = FragmentReader()](int outer, int depth) mutable {
      if (!made) made = reader(factor, order);
      return made(outer, depth);
    };
  }

  Tile in_registers(const Factor& left) const {
    if (left.place != Operand::Place::kStream)
      return left.place == Operand::Place::kHeld ? held_[left.index] : left.tile;
    Tile tile{left.sums_over_rows ? plan.layout : plan.layout.with_run(kChunkElements),
              element_type(spec.type)};
    const FragmentReader read = reader(left, tile.layout);
    for (int row = 0; row < left.outer().count; row += spec.matrix_rows) {
      Values& fragments = tile.registers.emplace_back();
      for (int depth = 0; depth < left.depth().count; depth += stream_.depth())
        fragments.push_back(read(row, depth));
    }
    return tile;
  }

  Tile load_held(const HeldSpec& held, const std::function<Value(Value)>& address_of) const {
    const int element = element_bytes(spec.type);
    const ir::Type fragment = chunk_type(spec.type);
    Tile tile{plan.layout.with_run(kChunkElements), element_type(spec.type)};
    for (int row = 0; row < spec.rows_per_wave / spec.matrix_rows; ++row) {
      const Value address = address_of(first_row + tile.layout.row(lane_, row));
      Values& fragments = tile.registers.emplace_back();
      for (int first = 0; first < held.padded_columns; first += stream_.depth()) {
        const Value byte = tile.layout.lane_in_row(lane_) * (kChunkElements * element) + first * element;
        if (first + stream_.depth() <= held.columns) {
          fragments.push_back(b.load(fragment, step(address, byte, 1)));
        } else {
          const Value exists = byte < held.columns * element;
          fragments.push_back(select(exists, b.load(fragment, step(address, select(exists, byte, 0), 1)), 0));
        }
      }
    }
    return tile;
  }

  // A held matrix that has no room in registers waits behind the stages. Each lane reads back what it wrote,
  // and neighbouring lanes' fragments are neighbours.
  Value parked_offset(int index, int row, int first_column) const {
    const int element = element_bytes(spec.type), columns = spec.held[index].padded_columns;
    int before = spec.stages * plan.stage_bytes();
    for (int other = 0; other < index; ++other) before += plan.held[other].bytes();
    return wave * (spec.rows_per_wave * columns * element) + lane_ * (kChunkElements * element) +
           (before + (row * columns + first_column * spec.matrix_rows) * element);
  }

  void park_held(int index) const {
    for (int row = 0; const Values& fragments : held_[index].registers) {
      for (int column = 0; Value fragment : fragments) {
        b.store_shared(parked_offset(index, row, column), fragment);
        column += stream_.depth();
      }
      row += spec.matrix_rows;
    }
  }

  FragmentReader parked_reader(int index) const {
    return [=, this](int row, int column) {
      return b.load_shared(chunk_type(spec.type), parked_offset(index, row, column));
    };
  }

  // Each of a step's two products hides half of the loads. More at once would fill L1, and stall the wave.
  bool loads_in_halves() const {
    return spec.direct_loads || (spec.gathers_columns() && spec.spreads_copies && !double_buffered());
  }
  bool double_buffered() const { return spec.stages > 1; }
  Value stage_after(Value stage) const {
    const int last = (spec.stages - 1) * plan.stage_bytes();
    return spec.stages <= 2 ? last - stage : select(stage < last, stage + plan.stage_bytes(), 0);
  }
  Value other_stage() const { return stage_after(stage_.get()); }
  Value is_late() const { return spec.stagger ? wave >= spec.waves / 2 : b.constant(ir::kBool, 0); }

  int block_offset(int stream) const {
    int before = 0;
    for (int other = 0; other < stream && !plan.overlaid; ++other) before += plan.blocks[other].bytes();
    return before;
  }

  // Two waves of a SIMD leave a barrier together. If the older stayed ahead, the younger would end the step
  // alone, with nothing to hide its vector work under. So each gives way once it has the step's first
  // products.
  bool takes_turns() const { return spec.spreads_copies && spec.waves == 8; }

  void set_priority(Priority priority) const {
    if (spec.priorities && (spec.stagger || takes_turns()))
      b.intrinsic("llvm.amdgcn.s.setprio", {}, {b.constant(ir::kI16, int{priority})});
  }

  // A branch that LLVM does not see, so that the staggered loop needs no MfmaStream::drain.
  void if_late(const std::string& instructions) const {
    if (!spec.stagger) return;
    b.assembly(fmt::format("s_cmp_lt_u32 $0, {}\ns_cbranch_scc1 1f\n{}\n1:", spec.waves / 2, instructions),
               "s,~{scc},~{memory}", {}, {wave});
  }

  void emit(int products) {
    stream_.run(products);
    stream_.drain();
  }

  void fill(int stream, Value stage, Value next) {
    staging_->write(stream, stage + block_offset(stream));
    staging_->load(stream, next, spec.streams[stream].lag);
  }

  void fill_stage(Value stage, Value next) {
    if (spec.direct_loads) return fill_stage_directly(stage, next);
    for (int stream = 0; stream < std::ssize(spec.streams); ++stream) fill(stream, stage, next);
  }

  // `stage` was sent its blocks a step ago. Loads return in order, so the wait for those comes before the
  // loads of a stream that must be transposed, and after the wait that writing such a stream makes.
  void fill_stage_directly(Value stage, Value next, std::optional<int> half = {}) {
    std::vector<int> sent, staged;
    for (int stream = 0; stream < std::ssize(spec.streams); ++stream)
      (plan.sends_directly(spec.streams[stream]) ? sent : staged).push_back(stream);
    for (int stream : half == 0 ? std::vector<int>{} : staged)
      staging_->write(stream, stage + block_offset(stream));
    int loads = 0;
    for (int stream : sent)
      loads += staging_->send(stream, stage_after(stage) + block_offset(stream), next,
                              spec.streams[stream].lag, half);
    if (half == 0) return;
    await_loads(b, loads);
    if (plan.lookup_bytes > 0) staging_->look_up(next + 1);
    for (int stream : staged) staging_->load(stream, next, spec.streams[stream].lag);
  }

  // With no lag, a step's first product hides the copies of the later streams, and its last those of the
  // first.
  void pay_copies(bool all) {
    if (all && owed_[0]) next_values_->set(load_values(*step_block_ + 1));
    if (loads_in_halves()) {
      for (; halves_sent_ < (all ? 2 : 1); ++halves_sent_) {
        spec.direct_loads ? fill_stage_directly(other_stage(), *next_, halves_sent_)
                          : staging_->load(0, *next_, 0, halves_sent_);
      }
      return;
    }
    for (int stream = 0; stream < std::ssize(owed_); ++stream) {
      if (!owed_[stream] || (!all && spec.streams[stream].repeats.value_or(stream) == 0)) continue;
      owed_[stream] = false;
      if (double_buffered()) fill(stream, other_stage(), *next_);
    }
  }

  // They stay out of LDS, which gfx942's blocks may fill. Each lane loads those of a few rows, a step ahead.
  Values load_values(Value block) const {
    if (spec.row_values == 0) return {};
    const BlockList& blocks = sweep_.blocks;
    Values loaded;
    for (Value row : own_columns(b, plan.layout, spec.block_rows)) {
      const Value address = sweep_.source.values_of(blocks.first_row(block) + row,
                                                    blocks.matrix ? blocks.matrix(block) : Value());
      loaded.push_back(b.load(ir::kF32[spec.row_values], address));
    }
    return loaded;
  }

  void leave_stage() {
    set_priority(kEarlyVectorWork);
    // With light vector work the two waves are seldom in it at once, and ranking them is not worth a branch.
    if (spec.heavy_vector_work) if_late(fmt::format("s_setprio {}", int{kLateVectorWork}));
    if (!next_) return;
    if (!plan.copy.gathered) staging_->look_up(*next_ + 1);
    stage_.set(other_stage());
  }

  Value lane_;
  Var stage_;  // The offset of the stage that the next products read.
  MfmaStream stream_;
  Sweep sweep_;
  std::optional<Staging> staging_;
  std::optional<Vars> next_values_;
  Values values_;
  std::optional<Value> step_block_;
  std::optional<Value> next_;  // The block that this step loads, of the streams with no lag.
  Value vector_work_mark_;     // What was built after this may go between a held-back product's MFMAs.
  std::vector<bool> owed_;     // Whether a step with no lag has yet to move each stream on.
  int halves_sent_ = 0;        // The same where it loads_in_halves: how many of those it has started.
  std::vector<Tile> held_;
};

}  // namespace

std::unique_ptr<Target> make_cdna(Builder& b, const TargetSpec& spec, const Occupancy& occupancy) {
  return std::make_unique<Cdna>(b, spec, occupancy);
}

}  // namespace attune::inline kernel_parts
