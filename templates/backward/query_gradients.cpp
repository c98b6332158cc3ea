// dQ, in two ways that give the same bits: from the scores, computed again, or from the spilled dS. Either
// way it is one sum over ascending keys.
#include "core/contract.h"
#include "generator/wave.h"
#include "templates/attention/kv_source.h"
#include "templates/backward/backward.h"
#include "templates/backward/items.h"
#include "templates/backward/score_gradients.h"
#include "templates/backward/spec.h"
#include "templates/backward/spill.h"
#include "templates/tile/target.h"

namespace attune {
namespace {

TileVar empty_sum(const Target& target, const Variant& variant) {
  const MatrixLayout& layout = target.plan.layout;
  return TileVar(
      Tile::zeros(target.wave.builder(), layout, target.spec.rows_per_wave, variant.padded_head_dim()),
      layout.sum_width);
}

// `row_of` takes a row's place in the workgroup's tile.
void store_d_q(const Target& target, const Variant& variant, const Sequence& sequence, const Tile& sum,
               const std::function<Row(Value)>& row_of) {
  Builder& b = target.wave.builder();
  const Channels channels = Channels::of_tile(sum.layout, lane_index(b), b.i32(0), variant.padded_head_dim(),
                                              variant.problem.head_dim);
  store_gradient(sum, argument(b, &KernelArgs::scale), variant.problem.dtype, channels, [&](Value index) {
    const Row row = row_of(target.first_row + index);
    return select(row.exists, sequence.row(&BackwardArgs::d_q, row.position, row.head), 0);
  });
}

Sweep sweep_with_d_o(const WorkItem& work) {
  Sweep sweep = sweep_of(work);
  sweep.held.emplace_back([&](Value index) {
    const Row row = work.row(index);
    return work.sequence.row(&BackwardArgs::d_o, row.position, row.head);
  });
  return sweep;
}

void store_d_bias(const WorkItem& work, const Coordinates& where, Value first_row, Value first_key,
                  const Tile& tile) {
  Builder& b = first_row.builder();
  const Sequence& sequence = work.sequence;
  const Value lane = lane_index(b), first = first_key + where.first_key(lane);
  for (int query = 0; query < where.lane_queries(); ++query) {
    const Row row = work.row(first_row + where.query(lane, query));
    const Value address = step(sequence.row(&BackwardArgs::d_bias, row.position, row.head),
                               sequence.first_column + first, sizeof(float));
    for (int key = 0; key < where.lane_keys(); ++key) {
      b.when(row.exists & (first + where.key_offset(key) < sequence.seqlen_kv), [&] {
        b.store(address + where.key_offset(key) * sizeof(float), where.at(tile, query, key) + 0);
      });
    }
  }
}

void recompute(Target& target, const BackwardSpec& spec, const WorkItem& work, TileVar& d_q) {
  Builder& b = target.wave.builder();
  const Coordinates where{target.plan.layout, spec.target.rows_per_wave, spec.target.block_rows};
  const auto dropout = work.problem.dropout ? std::optional(Dropout(work.sequence, where)) : std::nullopt;
  Values stats;
  for (int query = 0; query < where.lane_queries(); ++query) {
    const Row row = work.row(target.first_row + where.query(lane_index(b), query));
    stats.push_back(
        b.load(ir::kF32[kRowStatsValues],
               row_stats_address(work.sequence.index, work.sequence.first_token + row.position, row.head)));
  }
  const auto shifts = [&](int query) { return stats[query].element(kShift); };
  const auto deltas = [&](int query) { return stats[query].element(kDelta); };
  ScoreGradients scores(work, where, target.first_row, dropout);
  const auto product = [&](int index) {
    Operand keys = target.block(index).transposed();
    keys.is_kept = spec.target.streams[index].sums_over_rows;
    return target.start({}, target.held(index), keys);
  };
  target.begin_sweep(sweep_with_d_o(work));
  b.loop(work.blocks.begin, work.blocks.end, 1, [&](Value number) {
    const KeyBlock block = work.blocks.at(number);
    const Value first_key = work.blocks.first_key(block);
    target.begin_step(number);
    const Pending products = product(kForScores), pending = product(kForWeightGradients);
    scores.weigh(target.finish(products), first_key, block.is_full, shifts);
    const Tile d_weights = target.finish(pending);
    if (work.problem.bias != BiasType::kNone) {
      b.when(differ(Tensor(b, &BackwardArgs::d_bias).address, 0), [&] {
        store_d_bias(work, where, target.first_row, first_key, scores.d_bias(d_weights, deltas));
      });
    }
    const Tile d_products = target.to_operand(scores.d_products(d_weights, deltas));
    d_q.set(target.finish(target.start(d_q.get(), d_products, target.block(spec.for_d_qk))));
    target.end_step();
  });
  target.end_sweep();
}

// A spilled tile of one chain.
class SpilledItem {
 public:
  SpilledItem(Builder& b, const Variant& variant, int keys_per_block)
      : problem_(variant.problem),
        keys_per_block_(keys_per_block),
        slot_(b, Slot::Order::kDown),
        chain_(chain_of(variant, slot_)),
        first_band_(argument(b, &BackwardArgs::first_band) +
                    slot_.tile * (spilled_tile_rows(problem_) / band_queries(problem_))),
        exists(row(b.i32(0)).exists),
        blocks(ceil_div(max(row(b.i32(spilled_tile_rows(problem_) - 1)).visible.end, 0), keys_per_block)) {}

  const Sequence& sequence() const { return chain_.sequence; }

  Row row(Value index) const {
    const Band band(problem_, chain_, first_band_ + index / band_queries(problem_));
    return RowTile{problem_, sequence(), chain_.head_kv, band.first_query, {}, band.head}.row(
        index % band_queries(problem_));
  }

  // dS is there for whole blocks, with zeros past the last key.
  Sweep sweep(const MatrixLayout& layout) const {
    Builder& b = blocks.builder();
    const auto tensor = [this, &b, layout](int stream) -> RowTensor {
      if (stream == kStreamSpill) {
        return {b.i32(spill_stream(problem_, layout).piece_bytes), [this, layout](Value key, Value /*page*/) {
                  return spill_row(problem_, layout, slot_.chain, first_band_, key);
                }};
      }
      return {Tensor(b, &KernelArgs::k).token_stride_bytes.to(ir::kI32),
              [this](Value key, Value /*page*/) {
                return sequence().key_row(&KernelArgs::k, key, chain_.head_kv);
              },
              min(sequence().seqlen_kv, blocks * keys_per_block_)};
    };
    return {{b.i32(0), blocks, [this](Value block) { return block * keys_per_block_; }},
            {blocks * keys_per_block_, tensor}};
  }

 private:
  const Problem& problem_;
  int keys_per_block_;
  Slot slot_;
  Chain chain_;
  Value first_band_;

 public:
  const Value exists, blocks;
};

}  // namespace

void query_gradients(Builder& b, const Variant& variant) {
  b.kernel(backward_entry(variant, Role::kQueryGradients), [&] {
    const BackwardSpec spec = query_gradients_spec(variant);
    const std::unique_ptr<Target> target = make_target(b, spec.target, spec.needs);
    const auto for_each_sweep = [&](const std::function<void(const Sweep&)>& copy) {
      const WorkItem work = row_item(b, variant);
      b.when((work.rows > 0) & work.blocks.any(), [&] { copy(sweep_with_d_o(work)); });
    };
    const auto compute = [&] {
      const WorkItem work = row_item(b, variant);
      b.when(work.rows > 0, [&] {
        TileVar d_q = empty_sum(*target, variant);
        b.when(work.blocks.any(), [&] { recompute(*target, spec, work, d_q); });
        store_d_q(*target, variant, work.sequence, d_q.get(), [&](Value index) { return work.row(index); });
      });
    };
    target->run({.for_each_sweep = for_each_sweep, .compute = compute});
  });
}

void spilled_query_gradients(Builder& b, const Variant& variant) {
  b.kernel(backward_entry(variant, Role::kSpilledQueryGradients), [&] {
    const BackwardSpec spec = spilled_spec(variant);
    const std::unique_ptr<Target> target = make_target(b, spec.target, spec.needs);
    const auto for_each_sweep = [&](const std::function<void(const Sweep&)>& copy) {
      const SpilledItem item(b, variant, spec.target.block_rows);
      b.when(item.exists & (item.blocks > 0), [&] { copy(item.sweep(target->plan.layout)); });
    };
    const auto sweep = [&](const SpilledItem& item, TileVar& d_q) {
      const Extent rows{target->first_row, spec.target.rows_per_wave};
      const Operand d_products = target->block(kStreamSpill, {}, rows).transposed();
      target->begin_sweep(item.sweep(target->plan.layout));
      b.loop(0, item.blocks, 1, [&](Value block) {
        target->begin_step(block);
        d_q.set(target->finish(target->start(d_q.get(), d_products, target->block(spec.for_d_qk))));
        target->end_step();
      });
      target->end_sweep();
    };
    const auto compute = [&] {
      const SpilledItem item(b, variant, spec.target.block_rows);
      b.when(item.exists, [&] {
        TileVar d_q = empty_sum(*target, variant);
        b.when(item.blocks > 0, [&] { sweep(item, d_q); });
        store_d_q(*target, variant, item.sequence(), d_q.get(), [&](Value column) {
          return item.row(target->plan.layout.column_at(column, kChunkElements));
        });
      });
    };
    target->run({.for_each_sweep = for_each_sweep, .compute = compute});
  });
}

}  // namespace attune
