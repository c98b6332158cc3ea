#include "templates/parts/mask.h"

#include <cmath>
#include <limits>

#include "generator/wave.h"
#include "templates/parts/arguments.h"

namespace attune {
namespace {

// A denormal scale counts as 0: some instructions would flush it.
constexpr float kLeastScale = std::numeric_limits<float>::min();

}  // namespace

Mask::Mask(const Work& work, const MatrixLayout& layout, Value first_row, int slots) : layout_(layout) {
  Builder& b = first_row.builder();
  const Value scale = argument(b, &KernelArgs::scale);
  const Value is_positive = scale >= kLeastScale;
  sign_ = select(is_positive, 1, select(scale <= -kLeastScale, b.f32(-1), 0));
  untouched_end_ = select(is_positive, work.row(first_row).visible_end, 0);
  const Value lane = lane_index(b);
  for (int slot = 0; slot < slots; ++slot) {
    visible_ends_.push_back(work.row(first_row + layout.row(lane, slot)).visible_end -
                            layout.first_column(lane));
  }
}

Tile Mask::apply(const Tile& products, Value first_key) const {
  Builder& b = first_key.builder();
  const int elements = products[0].size();
  TileVar scores(products);
  b.when(b.rarely(first_key + elements * layout_.groups > untouched_end_), [&] {
    Tile masked = products;
    for (size_t slot = 0; slot < masked.size(); ++slot) {
      const Value visible = visible_ends_[slot] - first_key;
      for (int element = 0; element < elements; ++element) {
        Value& score = masked[slot][element];
        score = select(visible > layout_.column_offset(element), score * sign_, -INFINITY);
      }
    }
    scores.set(masked);
  });
  return scores.get();
}

Value Mask::positive_scale(Builder& b) {
  const Value scale = argument(b, &KernelArgs::scale);
  const Value magnitude = max(scale, negate(scale));
  return select(magnitude >= kLeastScale, magnitude, 1);
}

}  // namespace attune
