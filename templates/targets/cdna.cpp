// gfx942 and gfx950. Both products are transposed, S^T = K Q^T and O^T = V^T P^T, so that a lane owns a query
// row and the weights never leave its registers.
#include "templates/targets/cdna.h"

#include <optional>

#include "generator/wave.h"
#include "templates/targets/cdna_staging.h"
#include "templates/targets/mfma_stream.h"

namespace attune {
namespace {

class Cdna final : public Target {
 public:
  Cdna(Builder& b, const Variant& variant)
      : Target(b, variant),
        plan_(plan_stages(variant)),
        element_bytes_(element_bytes(variant.problem.dtype)),
        wave_(wave_index(b)),
        lane_(lane_index(b)),
        stage_(b.i32(0)),
        stream_(b, variant) {}

  void for_each_work(const std::function<void(const Work&)>& body) override {
    const Work work(variant, workgroup_index(b, ir::Axis::kX), workgroup_index(b, ir::Axis::kY));
    b.when(work.rows > 0, [&] { body(work); });
  }

  Value wave() const override { return wave_; }
  void barrier() override { ir::barrier(b); }

  void start(const Work& work) override {
    staging_.emplace(variant, work, wave_);
    load_queries(work);
    staging_->advance(stage_.get(), work.blocks.begin + 1);
    staging_->look_up(work.blocks.begin + 2);
    b.when(is_late(), [&] { barrier(); });
  }

  // Between two barriers every wave reads one stage and fills the other. Early waves meet the barrier before
  // their products. Late waves, which share SIMDs with them, meet it after, so that each does its softmax
  // while the other multiplies.
  void begin_step(std::optional<Value> block) override {
    block_ = block;
    b.when(is_late() ^ 1, [&] { barrier(); });
    set_priority(1);
  }

  // With no other wave to hide it, a step's softmax goes into the gaps of its own second product, which is
  // therefore held back until finish_output.
  void end_step() override {
    const bool holds_back = !variant.schedule.stagger && stream_.queued() == 2;
    const int products = stream_.queued() - holds_back;
    if (block_ && variant.schedule.stages > 1) {
      const Value mark = b.i32(0);
      staging_->advance(other_stage(), *block_ + 2);
      stream_.run(products, b.take_back(mark), [&] {
        b.when(is_late(), [&] {
          set_priority(
              2);  // Its last few MFMAs must not queue behind the whole of the early wave's next step.
          barrier();
        });
      });
    } else {
      stream_.run(products);
    }
    if (!holds_back) leave_stage();
  }

  Tile finish_scores() override {
    if (stream_.queued() > 0 && variant.schedule.value_lag() == 0) stream_.run(1);
    const Tile scores = stream_.take();
    softmax_mark_ = b.i32(0);
    return scores;
  }

  Tile finish_output() override {
    if (stream_.queued() > 0) {
      stream_.run(1, b.take_back(softmax_mark_));
      leave_stage();
    }
    return stream_.take();
  }

  void start_scores() override {
    const MatrixLayout matrix = layout();
    const Value first = stage_.get() + plan_.keys.offset(first_key() + matrix.row(lane_, 0),
                                                         matrix.group(lane_) * kChunkBytes);
    const Tile zeros(slots(), Values(variant.schedule.keys_per_wave() / matrix.groups, b.f32(0)));
    stream_.add(zeros, queries_, [this, first](int key, int channel) {
      return b.load_shared(kFragment, plan_.keys.advance(first, key, channel * element_bytes_));
    });
  }

  Tile to_operand(const Tile& weights) const override {
    const bool converts = variant.arch == Arch::kGfx950 || variant.problem.dtype != DataType::kBf16;
    const Tile pairs = converts ? Target::to_operand(weights) : round_to_bf16(weights);
    Tile fragments(pairs.size());
    for (size_t slot = 0; slot < pairs.size(); ++slot) {
      for (size_t index = 0; index < pairs[slot].size(); index += kFragment.count) {
        fragments[slot].push_back(pin(concat(std::span(pairs[slot]).subspan(index, kFragment.count))));
      }
    }
    return fragments;
  }

  void start_output(const Tile& output, const Tile& weights) override {
    stream_.add(output, weights, plan_.copy.transposing ? transposed_values() : transposing_reads());
  }

 private:
  using Reader = MfmaStream::Reader;

  // The wave that multiplies goes first, or the other's softmax would leave gaps between its MFMAs.
  void set_priority(int priority) const {
    if (variant.schedule.stagger) b.intrinsic("llvm.amdgcn.s.setprio", {}, {b.constant(ir::kI16, priority)});
  }

  void leave_stage() {
    set_priority(0);
    if (!block_) return;
    if (variant.schedule.stages == 1) {
      barrier();
      staging_->advance(stage_.get(), *block_ + 2);
    }
    staging_->look_up(*block_ + 3);
    stage_.set(other_stage());
  }

  Value is_late() const {
    return variant.schedule.stagger ? wave_ >= variant.schedule.waves / 2 : b.constant(ir::kBool, 0);
  }

  Value other_stage() const {
    return (variant.schedule.stages - 1) * (plan_.keys.bytes() + plan_.values.bytes()) - stage_.get();
  }

  // gfx942 cannot convert to bf16. Rounding half away from zero takes a third of the instructions of rounding
  // half to even, and a weight that is NaN still reaches the output through the row's sum.
  Tile round_to_bf16(const Tile& weights) const {
    constexpr int kHalfUlp = 0x8000, kUpperHalves = 0x07060302;
    Tile pairs(weights.size());
    for (size_t slot = 0; slot < weights.size(); ++slot) {
      for (size_t index = 0; index < weights[slot].size(); index += 2) {
        const Value low = weights[slot][index].bits_as(ir::kI32) + kHalfUlp;
        const Value high = weights[slot][index + 1].bits_as(ir::kI32) + kHalfUlp;
        pairs[slot].push_back(
            b.intrinsic("llvm.amdgcn.perm", {ir::kI32}, {high, low, b.i32(kUpperHalves)})[0]);
      }
    }
    return pairs;
  }

  void load_queries(const Work& work) {
    queries_.assign(slots(), {});
    for (int slot = 0; slot < slots(); ++slot) {
      const Row row = work.row(first_row() + layout().row(lane_, slot));
      const Value first =
          step(Tensor(b, &KernelArgs::q).row(work.sequence.first_token + row.position, row.head),
               layout().group(lane_), kChunkBytes);
      for (int channel = 0; channel < variant.problem.head_dim; channel += stream_.depth()) {
        queries_[slot].push_back(b.load(kFragment, first + channel * element_bytes_));
      }
    }
  }

  Reader transposed_values() const {
    const Value key_bytes = first_key() * element_bytes_ + layout().group(lane_) * kChunkBytes;
    const Value first =
        stage_.get() + plan_.keys.bytes() + plan_.values.offset(layout().row(lane_, 0), key_bytes);
    return [this, first](int channel, int key) {
      return b.load_shared(kFragment, plan_.values.advance(first, channel, key * element_bytes_));
    };
  }

  // Each 16 lanes read 4 keys of 16 channels, 4 channels to a lane, and each lane receives one channel's
  // keys.
  Reader transposing_reads() const {
    const MatrixLayout matrix = layout();
    const Value lane_key = first_key() + matrix.first_column(lane_) + lane_ % 16 / 4;
    const Value lane_channel = matrix.row(lane_, 0) / 16 * 16 + lane_ % 4 * 4;
    const Value first =
        stage_.get() + plan_.keys.bytes() + plan_.values.offset(lane_key, lane_channel * element_bytes_);
    return [this, first, matrix](int channel, int key) {
      Values runs;
      for (int element : {0, matrix.run}) {
        const Value offset =
            plan_.values.advance(first, key + matrix.column_offset(element), channel * element_bytes_);
        runs.push_back(b.op("rocdl.ds.read.tr16.b64", {ir::kI16[4]}, {b.shared_pointer(offset)})[0].bits_as(
            ir::kI32[2]));
      }
      return concat(runs);
    };
  }

  StagePlan plan_;
  int element_bytes_;
  Value wave_;
  Value lane_;
  Var stage_;  // The offset of the stage that the next products read.
  MfmaStream stream_;
  std::optional<CdnaStaging> staging_;
  std::optional<Value> block_;  // Of this step.
  Value softmax_mark_;
  Tile queries_;  // Fragments.
};

}  // namespace

std::unique_ptr<Target> make_cdna(Builder& b, const Variant& variant) {
  return std::make_unique<Cdna>(b, variant);
}

}  // namespace attune
