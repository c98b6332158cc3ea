// gfx942 and gfx950. Both products are transposed, S^T = K Q^T and O^T = V^T P^T, so that a lane owns a query
// row and the weights never leave its registers.
#include "templates/targets/cdna.h"

#include <fmt/format.h>

#include <optional>

#include "generator/wave.h"
#include "templates/targets/cdna_staging.h"

namespace attune {
namespace {

// A lane brings 8 values of the depth to each product, as one chunk.
constexpr ir::Type kFragment = ir::kI32[4];
constexpr int kFragmentElements = 8;

class Cdna final : public Target {
 public:
  Cdna(Builder& b, const Variant& variant)
      : Target(b, variant),
        plan_(plan_stages(variant)),
        size_(variant.schedule.matrix_rows),
        depth_(kFragmentElements * layout().groups),
        element_bytes_(element_bytes(variant.problem.dtype)),
        wave_(wave_index(b)),
        lane_(lane_index(b)),
        stage_(b.i32(0)) {}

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
    if (!variant.schedule.stagger) return;
    b.when(is_late(), [&] {
      barrier();
      staging_->advance(other_stage(), work.blocks.begin + 2);
    });
  }

  // There is one barrier for each step. Between two barriers every wave reads one stage and fills the other.
  // Early waves multiply first and do their softmax after. Late waves, which share SIMDs with them, meet the
  // barrier after their products, and so do the two in the other order.
  void begin_step() override {
    b.when(is_late() ^ 1, [&] { barrier(); });
  }

  void end_step(Value block) override {
    b.when(is_late() | (variant.schedule.stages == 1), [&] { barrier(); });
    staging_->advance(select(is_late(), stage_.get(), other_stage()), block + 2 + is_late().to(ir::kI32));
    stage_.set(other_stage());
  }

  void end_sweep() override {}

  Tile start_scores() override {
    const MatrixLayout matrix = layout();
    const Value first = stage_.get() + plan_.keys.offset(first_key() + matrix.row(lane_, 0),
                                                         matrix.group(lane_) * kChunkBytes);
    const Tile zeros(slots(), Values(variant.schedule.keys_per_wave() / matrix.groups, b.f32(0)));
    return multiply(zeros, queries_, [&](int key, int channel) {
      return b.load_shared(kFragment, plan_.keys.advance(first, key, channel * element_bytes_));
    });
  }

  // gfx942 cannot convert to bf16. Rounding half away from zero takes a third of the instructions of rounding
  // half to even, and a weight that is NaN still reaches the output through the row's sum.
  Tile to_operand(const Tile& weights) const override {
    if (variant.arch != Arch::kGfx942 || variant.problem.dtype != DataType::kBf16) {
      return Target::to_operand(weights);
    }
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

  Tile start_output(const Tile& output, const Tile& weights) override {
    Tile fragments(weights.size());
    for (size_t slot = 0; slot < weights.size(); ++slot) {
      for (size_t index = 0; index < weights[slot].size(); index += kFragment.count) {
        fragments[slot].push_back(concat(std::span(weights[slot]).subspan(index, kFragment.count)));
      }
    }
    return multiply(output, fragments, plan_.copy.transposing ? transposed_values() : transposing_reads());
  }

 private:
  // Reads the fragment of K or V at a column of the result and a position along the depth.
  using Reader = std::function<Value(int column, int position)>;

  Value is_late() const {
    return variant.schedule.stagger ? wave_ >= variant.schedule.waves / 2 : b.constant(ir::kBool, 0);
  }

  Value other_stage() const {
    return (variant.schedule.stages - 1) * (plan_.keys.bytes() + plan_.values.bytes()) - stage_.get();
  }

  void load_queries(const Work& work) {
    queries_.assign(slots(), {});
    for (int slot = 0; slot < slots(); ++slot) {
      const Row row = work.row(first_row() + layout().row(lane_, slot));
      const Value first =
          step(Tensor(b, &KernelArgs::q).row(row.token, row.head), layout().group(lane_), kChunkBytes);
      for (int channel = 0; channel < variant.problem.head_dim; channel += depth_) {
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

  // sums[slot][column] += fragments[slot][position] * read(column, position), over the whole depth.
  Tile multiply(const Tile& sums, const Tile& fragments, const Reader& read) const {
    const int width = size_ / layout().groups;
    Tile results(sums.size());
    for (size_t slot = 0; slot < sums.size(); ++slot) {
      for (size_t first = 0; first < sums[slot].size(); first += width) {
        results[slot].push_back(concat(std::span(sums[slot]).subspan(first, width)));
      }
    }
    for (size_t position = 0; position < fragments[0].size(); ++position) {
      for (size_t column = 0; column < results[0].size(); ++column) {
        const Value shared = read(column * size_, position * depth_);
        for (size_t slot = 0; slot < sums.size(); ++slot) {
          results[slot][column] = mfma(shared, fragments[slot][position], results[slot][column]);
        }
      }
    }
    for (Values& row : results) row = concat(row).elements();
    return results;
  }

  // gfx950 takes a whole fragment in one instruction, and gfx942 in two.
  Value mfma(Value left, Value right, Value sum) const {
    const bool bf16 = variant.problem.dtype == DataType::kBf16;
    const bool wide = variant.arch == Arch::kGfx950;
    const int parts = wide ? 1 : 2, words = kFragment.count / parts;
    const char* suffix = wide ? (bf16 ? ".bf16" : ".f16") : (bf16 ? "bf16.1k" : "f16");
    const std::string name = fmt::format("rocdl.mfma.f32.{0}x{0}x{1}{2}", size_, depth_ / parts, suffix);
    const ir::Type type = (bf16 && !wide ? ir::kI16 : element_type(variant.problem.dtype))[2 * words];
    const Value none = b.i32(0);  // No broadcast between blocks or lanes.
    for (int part = 0; part < parts; ++part) {
      sum = b.op(name, {sum.type()},
                 {slice(left, part * words, words).bits_as(type),
                  slice(right, part * words, words).bits_as(type), sum, none, none, none})[0];
    }
    return sum;
  }

  StagePlan plan_;
  int size_;   // Rows and columns of an MFMA.
  int depth_;  // That a fragment of each lane covers.
  int element_bytes_;
  Value wave_;
  Value lane_;
  Var stage_;  // The offset of the stage that the next products read.
  std::optional<CdnaStaging> staging_;
  Tile queries_;  // Fragments.
};

}  // namespace

std::unique_ptr<Target> make_cdna(Builder& b, const Variant& variant) {
  return std::make_unique<Cdna>(b, variant);
}

}  // namespace attune
