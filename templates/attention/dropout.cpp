#include "templates/attention/dropout.h"

#include "core/dropout.h"
#include "generator/wave.h"
#include "templates/tile/column_values.h"

namespace attune::inline kernel_parts {
namespace {

Value mix64(Value x) {
  x = (x ^ x >> 30) * static_cast<int64_t>(kMix64[0]);
  x = (x ^ x >> 27) * static_cast<int64_t>(kMix64[1]);
  return x ^ x >> 31;
}

Value mix32(Value x) {
  x = (x ^ x >> 16) * static_cast<int32_t>(kMix32[0]);
  x = (x ^ x >> 15) * static_cast<int32_t>(kMix32[1]);
  return x ^ x >> 16;
}

}  // namespace

Value dropout_gain(Builder& b) { return reciprocal(1 - argument(b, &KernelArgs::dropout)); }

Dropout::Dropout(const Sequence& sequence, const Coordinates& coordinates) : where_(coordinates) {
  Builder& b = sequence.index.builder();
  const Value seed = argument(b, &KernelArgs::dropout_seed),
              ids = argument(b, &KernelArgs::dropout_sequence_ids);
  Var id(sequence.index);
  b.when(differ(ids, 0), [&] { id.set(load_index(ids, sequence.index)); });
  Value state = b.constant(ir::kI64, static_cast<int64_t>(kDropoutIncrement));
  for (Value word :
       {b.load(ir::kI64, seed), b.load(ir::kI64, seed + sizeof(uint64_t)), id.get().to(ir::kI64)})
    state = mix64(state + word);
  low_ = first_lane(state.to(ir::kI32));
  high_ = first_lane((state >> 32).to(ir::kI32));
  threshold_ = first_lane((argument(b, &KernelArgs::dropout) * 0x1p32).to(ir::kI32));
}

Values Dropout::words(bool are_columns, int count, const std::function<Value(Value)>& make) const {
  Builder& b = low_.builder();
  const MatrixLayout& layout = where_.layout;
  Values own = are_columns ? own_columns(b, layout, count) : Values{};
  for (int row = 0; !are_columns && row < count / layout.rows_at_once; ++row)
    own.push_back(layout.row(lane_index(b), row));
  for (Value& word : own) word = mix32(make(word)) | 1;
  return are_columns ? all_of(spread_columns(layout, own), count / layout.lanes_per_row) : own;
}

Values Dropout::query_words(const RowTile& tile, Value first_row) const {
  const Value first_head = argument(low_.builder(), &KernelArgs::dropout_first_head);
  return words(where_.keys_are_rows, where_.queries, [&](Value index) {
    const Row row = tile.row(first_row + index);
    return mix32(low_ + (row.position - tile.sequence.first_query)) + high_ + (first_head + row.head);
  });
}

Tile Dropout::apply(Tile weights, const Values& query_words, Value first_key,
                    const std::function<Value(Value)>& dropped) const {
  const Values key_words = words(!where_.keys_are_rows, where_.keys,
                                 [&](Value index) { return mix32(high_ + first_key + index) ^ low_; });
  for (int query = 0; query < where_.lane_queries(); ++query) {
    for (int key = 0; key < where_.lane_keys(); ++key) {
      Value& weight = where_.at(weights, query, key);
      const Value draw = query_words[query] * key_words[key];
      weight = select(equal(unsigned_min(draw, threshold_), threshold_), weight, dropped(weight));
    }
  }
  return weights;
}

}  // namespace attune::inline kernel_parts
