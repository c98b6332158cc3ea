// dK and dV. Each wave holds some keys of K and V, and all sweep the same bands of Q and dO. The scores are
// computed transposed, so that P and dS are left factors as they stand.
#include "generator/wave.h"
#include "templates/backward/backward.h"
#include "templates/backward/query_blocks.h"
#include "templates/backward/score_gradients.h"
#include "templates/backward/spec.h"
#include "templates/backward/spill.h"
#include "templates/tile/target.h"

namespace attune {
namespace {

// The item and the blocks must outlive the result.
Sweep sweep_of(const TargetSpec& spec, const KeyItem& item, const QueryBlocks& blocks) {
  Builder& b = item.first_key.builder();
  const Sequence& sequence = item.sequence;
  const auto streamed = [&](int stream) {
    const bool is_q = spec.streams[stream].repeats.value_or(stream) == kForScores;
    TensorArg BackwardArgs::* tensor = is_q ? &BackwardArgs::q : &BackwardArgs::d_o;
    const Tensor whole(b, tensor);
    // The stride is known to fit in 32 bits, which shortens each block's arithmetic.
    const Value stride_bytes = whole.token_stride_bytes.to(ir::kI32),
                first = sequence.row(tensor, b.i32(0), b.i32(0));
    return RowTensor{stride_bytes, [=](Value query, Value head) {
                       return step(step(first, head, whole.head_stride_bytes), query,
                                   stride_bytes.to(ir::kI64));
                     }};
  };
  Sweep sweep{{b.i32(0), blocks.count(), [&](Value block) { return blocks.at(block).rows.first_row; },
               [&](Value block) { return *blocks.at(block).rows.only_head; }},
              {sequence.seqlen_q, streamed}};
  sweep.source.values_of = [&](Value query, Value head) {
    return row_stats_address(sequence.index,
                             sequence.first_token + unsigned_min(query, sequence.seqlen_q - 1), head);
  };
  if (spec.page_rows > 0) sweep.source.past_gap = [](Value query) { return max(query, 0); };
  for (const auto tensor : {&KernelArgs::k, &KernelArgs::v}) {
    sweep.held.emplace_back([&, tensor](Value row) {
      return sequence.key_row(tensor, min(item.first_key + row, sequence.seqlen_kv - 1), item.head_kv);
    });
  }
  return sweep;
}

// A wave's share of dK or of dV.
struct Gradient {
  Gradient(const Target& target, int stream, int parts)
      : stream(stream),
        channels{parts == 1 ? target.wave.builder().i32(0)
                            : target.wave / (target.spec.waves / parts) *
                                  (target.spec.streams[stream].padded_columns / parts),
                 target.spec.streams[stream].padded_columns / parts},
        right(target.block(stream, {}, channels)),
        sum(Tile::zeros(target.wave.builder(), target.plan.layout, target.spec.rows_per_wave, channels.count),
            target.plan.layout.sum_width) {}

  int stream;
  Extent channels;
  Operand right;
  TileVar sum;
};

class KeyGradients {
 public:
  KeyGradients(const Variant& variant, const BackwardSpec& spec, Target& target, const KeyItem& item,
               bool spills)
      : b_(target.wave.builder()),
        variant_(variant),
        target_(target),
        item_(item),
        blocks_(variant, item),
        spills_(spills),
        d_k_(target, spec.for_d_qk, variant.schedule.dkdv_parts),
        d_v_(target, spec.for_d_v, variant.schedule.dkdv_parts) {}

  void compute() {
    const Value chains = max(argument(b_, &BackwardArgs::folded_splits), 1);
    b_.loop(0, item_.partials, 1, [&](Value index) { add_partial(item_.slot.chain * chains + index); });
    b_.when(blocks_.any(), [&] { sweep(); });
    b_.when(item_.is_complete, [&] { store(); }, [&] { store_partial(); });
  }

 private:
  void take_step(Value block, const Coordinates& where, const std::optional<Dropout>& dropout) {
    const auto product = [&](int index) {
      Operand rows = target_.block(index, {}, Extent{b_.i32(0), target_.spec.held[index].padded_columns});
      rows.is_kept = target_.spec.streams[index].sums_over_rows;
      return target_.start({}, target_.held(index), rows.transposed());
    };
    const auto add_to = [&](const Gradient& gradient, const Tile& left) {
      return target_.start(gradient.sum.get(), left, gradient.right);
    };
    // Each of the rows' values is asked for well ahead. On Hopper it must wait its turn behind the products'
    // reads.
    const Pending products = product(kForScores);
    const Values shifts = all_of(target_.row_values(kShift), where.lane_queries());
    const Pending d_weights = product(kForWeightGradients);
    const QueryBlock queries = blocks_.at(block);
    ScoreGradients scores(queries.rows, where, b_.i32(0), dropout);
    const Tile weights =
        target_.to_operand(scores.weigh(target_.finish(products), item_.first_key + target_.first_row,
                                        queries.is_full, [&](int query) { return shifts[query]; }));
    const ColumnValues deltas = target_.row_values(kDelta);

    // A CDNA wave is alone on its SIMD, and needs a product of its own over each piece of vector work.
    // Hopper's warpgroups have each other's, and keep the tensor cores busier by starting two products at
    // once.
    const bool is_alone = by_family(variant_.arch, /*cdna=*/true, /*hopper=*/false);
    const auto early_d_v = is_alone ? std::optional(add_to(d_v_, weights)) : std::nullopt;
    const Tile d_products = target_.to_operand(scores.d_products(target_.finish(d_weights), deltas));
    if (spills_ && !is_alone) spill(block, d_products);
    const Pending new_d_v = early_d_v ? *early_d_v : add_to(d_v_, weights),
                  new_d_k = add_to(d_k_, d_products);
    d_v_.sum.set(target_.finish(new_d_v));
    if (spills_ && is_alone) spill(block, d_products);
    d_k_.sum.set(target_.finish(new_d_k));
  }

  void sweep() {
    const Schedule& schedule = variant_.schedule;
    const Coordinates where{target_.plan.layout, schedule.queries_per_block, schedule.rows_per_wave,
                            /*keys_are_rows=*/true};
    const auto dropout =
        variant_.problem.dropout ? std::optional(Dropout(item_.sequence, where)) : std::nullopt;
    target_.begin_sweep(sweep_of(target_.spec, item_, blocks_));
    b_.loop(0, blocks_.count(), 1, [&](Value block) {
      target_.begin_step(block);
      take_step(block, where, dropout);
      target_.end_step();
    });
    target_.end_sweep();
  }

  void spill(Value block, const Tile& d_products) const {
    const auto store = [&] {
      store_spill(variant_.problem, item_.slot.chain, blocks_.at(block).band, blocks_.offset_in_band(block),
                  item_.first_key + target_.first_row, d_products);
    };
    variant_.schedule.dkdv_parts == 1 ? store() : b_.when(equal(d_k_.channels.first, 0), store);
  }

  // Visits the lane's sums four at a time, with their address. Neighbouring threads' fours are neighbours.
  void for_each_four(Value chain, const std::function<void(std::span<Value>, Value)>& visit) {
    constexpr int kFloats = kChunkBytes / sizeof(float);
    const int lanes = wave_size(b_.arch()),
              tile_bytes = target_.spec.rows * partial_gradient_bytes(variant_.problem);
    const Value tile = chain * argument(b_, &ItemsArg::tiles) + item_.slot.tile;
    const Value first = step(step(argument(b_, &KernelArgs::partial_outputs), tile, tile_bytes),
                             target_.wave * lanes + pin(lane_index(b_)), kChunkBytes);
    int chunk = 0;
    for (Gradient* gradient : {&d_k_, &d_v_}) {
      Tile sum = gradient->sum.get();
      for (Values& row : sum.registers) {
        for (size_t index = 0; index < row.size(); index += kFloats)
          visit(std::span(row).subspan(index, kFloats),
                first + chunk++ * target_.spec.waves * lanes * kChunkBytes);
      }
      gradient->sum.set(sum);
    }
  }

  void add_partial(Value chain) {
    for_each_four(chain, [&](std::span<Value> four, Value address) {
      const Value loaded = b_.load(ir::kF32[static_cast<int>(four.size())], address);
      for (int index = 0; index < std::ssize(four); ++index)
        four[index] = four[index] + loaded.element(index);
    });
  }

  void store_partial() {
    for_each_four(item_.slot.chain,
                  [&](std::span<Value> four, Value address) { b_.store(address, concat(four)); });
  }

  void store() const {
    const auto store_one = [&](const Gradient& gradient, TensorArg BackwardArgs::* tensor, Value factor) {
      const StreamSpec& stream = target_.spec.streams[gradient.stream];
      const Channels channels =
          Channels::of_tile(target_.plan.layout, lane_index(b_), gradient.channels.first,
                            stream.padded_columns, stream.columns);
      store_gradient(gradient.sum.get(), factor, stream.type, channels, [&](Value row) {
        const Value key = item_.first_key + target_.first_row + row;
        return select(key < item_.sequence.seqlen_kv, item_.sequence.key_row(tensor, key, item_.head_kv), 0);
      });
    };
    store_one(d_k_, &BackwardArgs::d_k, argument(b_, &KernelArgs::scale));
    store_one(d_v_, &BackwardArgs::d_v, variant_.problem.dropout ? dropout_gain(b_) : b_.f32(1));
  }

  Builder& b_;
  const Variant& variant_;
  Target& target_;
  const KeyItem& item_;
  QueryBlocks blocks_;
  bool spills_;
  Gradient d_k_, d_v_;
};

}  // namespace

void key_gradients(Builder& b, const Variant& variant, bool spills) {
  b.kernel(backward_entry(variant, spills ? Role::kSpillingKeyGradients : Role::kKeyGradients), [&] {
    const BackwardSpec spec = key_gradients_spec(variant);
    const std::unique_ptr<Target> target = make_target(b, spec.target, spec.needs);
    const auto for_each_sweep = [&](const std::function<void(const Sweep&)>& copy) {
      const KeyItem item(b, variant, spills);
      const QueryBlocks blocks(variant, item);
      b.when(item.exists & blocks.any(), [&] { copy(sweep_of(spec.target, item, blocks)); });
    };
    const auto compute = [&] {
      const KeyItem item(b, variant, spills);
      b.when(item.exists, [&] { KeyGradients(variant, spec, *target, item, spills).compute(); });
    };
    target->run({.for_each_sweep = for_each_sweep, .compute = compute});
  });
}

}  // namespace attune
