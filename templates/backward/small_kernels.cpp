// The backward pass's kernels that have no products: delta, clear and dsinks.
#include <cmath>
#include <numbers>

#include "core/backward_args.h"
#include "generator/wave.h"
#include "templates/attention/ranges.h"
#include "templates/attention/sequence.h"
#include "templates/backward/backward.h"
#include "templates/backward/score_gradients.h"
#include "templates/utility.h"

namespace attune {
namespace {

// A row of a tensor's whole token axis, whichever sequence has it. A packed tensor has no outer stride.
struct Place {
  Value outer, token, head;

  Value of(TensorArg BackwardArgs::* field) const {
    const Tensor tensor(token.builder(), field);
    return step(step(step(tensor.address, outer, tensor.outer_stride_bytes), head, tensor.head_stride_bytes),
                token, tensor.token_stride_bytes);
  }
  Value of(HeadValuesArg BackwardArgs::* field) const {
    return step(HeadArray(token.builder(), field).at(outer, head), token, sizeof(float));
  }
  Value of_lse() const { return lse_address(outer, token, head); }
  Value of_stats() const { return row_stats_address(outer, token, head); }

  void store_stats(Value shift, Value delta) const {
    Builder& b = token.builder();
    static_assert(kShift == 0 && kDelta == 1);
    b.store(of_stats(), concat({shift, delta}));
    b.when(differ(HeadArray(b, &BackwardArgs::delta).address, 0),
           [&] { b.store(of(&BackwardArgs::delta), delta); });
  }
};

Value query_heads(Builder& b) {
  return argument(b, &KernelArgs::heads_kv) * argument(b, &KernelArgs::group_size);
}

// A thread's chunk of a row's O and dO.
struct DeltaRow {
  DeltaRow(const Problem& problem, const Place& place, Value chunk) : place(place) {
    Builder& b = chunk.builder();
    const auto load = [&](TensorArg BackwardArgs::* tensor) {
      const Value inside = min(chunk, problem.head_dim_v / kChunkChannels - 1);
      return b.load(chunk_type(problem.dtype), step(place.of(tensor), inside, kChunkBytes));
    };
    o = load(&BackwardArgs::o);
    d_o = load(&BackwardArgs::d_o);
    lse = b.load(ir::kF32, place.of_lse());
  }

  // A thread sums its chunk in order, and then a row's threads add their sums in pairs. That is part of the
  // contract.
  Value sum(const Problem& problem, Value chunk) const {
    const Values first = chunk_to_f32(o, problem.dtype), second = chunk_to_f32(d_o, problem.dtype);
    Value total = chunk.builder().f32(0);
    for (int channel = 0; channel < kChunkChannels; ++channel)
      total = fma(first[channel], second[channel], total);
    total = select(chunk < problem.head_dim_v / kChunkChannels, total, 0);
    for (int distance = 1; distance < merge_threads_per_row(problem); distance *= 2)
      total = combine_lanes(total, distance, ir::operator+);
    return total;
  }

  void store(const Problem& problem, Value sum) const {
    Builder& b = sum.builder();
    Var delta(sum);
    b.when(differ(HeadArray(b, &BackwardArgs::d_lse).address, 0),
           [&] { delta.set(sum - b.load(ir::kF32, place.of(&BackwardArgs::d_lse))); });
    // An empty result's O and dLSE may hold anything.
    const Value is_empty = equal(magnitude(lse), INFINITY);
    const Value shift = lse * (changes_scores(problem) ? -1 : -std::numbers::log2e);
    place.store_stats(select(is_empty, -INFINITY, shift), select(is_empty, 0, delta.get()));
  }

  Place place;
  Value o, d_o, lse;
};

// One of a sequence's workgroups, which zero rows between them.
class Clearer {
 public:
  explicit Clearer(Builder& b)
      : b_(b),
        parts_(argument(b, &BackwardArgs::clear_workgroups)),
        part_(workgroup_index(b, ir::Axis::kX) % parts_),
        sequence(workgroup_index(b, ir::Axis::kX) / parts_) {}

  // The tokens of an axis that are this sequence's to write: up to the next one's, if it is packed.
  Range<Value> room(uint64_t KernelArgs::* field, Value tokens) const {
    const Value offsets = argument(b_, field);
    Var begin(b_.i32(0)), end(tokens);
    const auto read = [&](Var& into, Value index) {
      b_.when(differ(offsets, 0) & (index > 0) & (index < argument(b_, &KernelArgs::batch)),
              [&] { into.set(unsigned_min(load_index(offsets, index), tokens)); });
    };
    read(begin, sequence);
    read(end, sequence + 1);
    return {begin.get(), end.get()};
  }

  // A workgroup takes a token at a time, and its threads that token's `count` pieces.
  void for_each(const Range<Value>& tokens, Value count,
                const std::function<void(Value token, Value piece)>& visit) const {
    b_.loop(tokens.begin + part_, tokens.end, parts_, [&](Value token) {
      b_.loop(thread_index(b_), count, kUtilityThreads, [&](Value piece) { visit(token, piece); });
    });
  }

  void clear(TensorArg BackwardArgs::* tensor, const Range<Value>& tokens, Value heads, int channels) const {
    const int chunks = channels / kChunkChannels;
    for_each(tokens, heads * chunks, [&](Value token, Value piece) {
      const Value row = Place{sequence, token, piece / chunks}.of(tensor);
      b_.store(step(row, piece % chunks, kChunkBytes), b_.constant(ir::kI32[kChunkBytes / 4], 0));
    });
  }

 private:
  Builder& b_;
  Value parts_, part_;

 public:
  const Value sequence;
};

// The part of `room` before the tokens that are in use, or with a `side` of 1 the part after them.
Range<Value> spare(const Range<Value>& room, Value first, Value count, Value side) {
  const Value is_before = equal(side, 0);
  return {select(is_before, room.begin, max(first + count, room.begin)),
          select(is_before, min(first, room.end), room.end)};
}

}  // namespace

void row_deltas(Builder& b, const Variant& variant) {
  const Problem& problem = variant.problem;
  b.kernel(backward_entry(variant, Role::kDelta), [&] {
    constexpr int kRowsForEachThread = 4;  // At a time. Their loads come first, so that they overlap.
    const int threads_per_row = merge_threads_per_row(problem),
              rows_apart = kUtilityThreads / threads_per_row;
    const int rows = std::min(kRowsForEachThread, kDeltaTokens / rows_apart);
    const Value heads = query_heads(b), tokens = argument(b, &BackwardArgs::tokens_q),
                runs = ceil_div(tokens, kDeltaTokens);
    const Value index = workgroup_index(b, ir::Axis::kX), head = index % heads, outer = index / heads / runs;
    const Value begin = index / heads % runs * kDeltaTokens, chunk = thread_index(b) % threads_per_row;
    await_previous_kernel(b);
    b.loop(begin, min(tokens - begin, kDeltaTokens) + begin, rows * rows_apart, [&](Value first) {
      const Value own = first + thread_index(b) / threads_per_row;
      std::vector<DeltaRow> all;
      all.reserve(rows);
      for (int row = 0; row < rows; ++row)
        all.emplace_back(problem, Place{outer, min(own + row * rows_apart, tokens - 1), head}, chunk);
      for (int row = 0; row < rows; ++row) {
        const Value sum = all[row].sum(problem, chunk);
        b.when((own + row * rows_apart < tokens) & equal(chunk, 0), [&] { all[row].store(problem, sum); });
      }
    });
  });
}

void clear_gradients(Builder& b, const Variant& variant) {
  const Problem& problem = variant.problem;
  b.kernel(backward_entry(variant, Role::kClear), [&] {
    await_previous_kernel(b);
    const Clearer clearer(b);
    const Sequence sequence(variant, clearer.sequence);
    const Value heads_q = query_heads(b), heads_kv = argument(b, &KernelArgs::heads_kv);
    const Range<Value> query_room =
        clearer.room(&KernelArgs::cu_seqlens_q, argument(b, &BackwardArgs::tokens_q));
    const Range<Value> key_room = clearer.room(&KernelArgs::cu_seqlens_k, argument(b, &KernelArgs::kv_room));
    b.loop(0, 2, 1, [&](Value side) {
      const Range<Value> queries = spare(query_room, sequence.first_token, sequence.seqlen_q, side);
      const Range<Value> keys = spare(key_room, sequence.first_key_token, sequence.seqlen_kv, side);
      clearer.clear(&BackwardArgs::d_q, queries, heads_q, problem.head_dim);
      clearer.clear(&BackwardArgs::d_k, keys, heads_kv, problem.head_dim);
      clearer.clear(&BackwardArgs::d_v, keys, heads_kv, problem.head_dim_v);
      clearer.for_each(queries, heads_q, [&](Value token, Value head) {
        Place{sequence.index, token, head}.store_stats(b.f32(-INFINITY), b.f32(0));
      });
    });
    if (problem.bias == BiasType::kNone) return;
    const Value has_d_bias = differ(Tensor(b, &BackwardArgs::d_bias).address, 0);
    b.loop(0, select(has_d_bias, heads_q, 0), 1, [&](Value head) {
      clearer.for_each(query_room, argument(b, &KernelArgs::most_keys), [&](Value token, Value key) {
        b.store(step(Place{sequence.index, token, head}.of(&BackwardArgs::d_bias), key, sizeof(float)),
                b.f32(0));
      });
    });
  });
}

// The sink's weight times -delta, over all rows. A row outside every sequence has a delta of 0, and any LSE.
void sink_gradients(Builder& b, const Variant& variant) {
  b.kernel(backward_entry(variant, Role::kSinkGradients), [&] {
    constexpr int kRowsAtOnce = 8;
    await_previous_kernel(b);
    const Value head = workgroup_index(b, ir::Axis::kX), thread = thread_index(b);
    const Value tokens = argument(b, &BackwardArgs::tokens_q), rows = argument(b, &KernelArgs::max_tokens_q);
    const Value sink = b.load(ir::kF32, step(argument(b, &KernelArgs::sinks), head, sizeof(float)));
    Var sum(b.f32(0));
    b.loop(thread, select(argument(b, &KernelArgs::batch) > 0, rows, 0), kRowsAtOnce * kUtilityThreads,
           [&](Value first) {
             for (int index = 0; index < kRowsAtOnce; ++index) {
               const Value row = first + index * kUtilityThreads, inside = min(row, rows - 1);
               const Value outer = divide(inside, &BackwardArgs::by_tokens_q);
               const Place place{outer, inside - outer * tokens, head};
               const Value delta = b.load(ir::kF32, place.of_stats() + offsetof(RowStats, delta));
               const Value weight = exp2((sink - b.load(ir::kF32, place.of_lse())) * std::numbers::log2e);
               sum.set(sum.get() - select((row >= rows) | equal(delta, 0), 0, weight * delta));
             }
           });
    b.store_shared(thread * sizeof(float), sum.get());
    barrier(b);
    b.when(equal(thread, 0), [&] {
      b.loop(1, kUtilityThreads, 1,
             [&](Value other) { sum.set(sum.get() + b.load_shared(ir::kF32, other * sizeof(float))); });
      b.store(step(argument(b, &BackwardArgs::d_sinks), head, sizeof(float)), sum.get());
    });
  });
}

}  // namespace attune
