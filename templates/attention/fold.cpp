#include "templates/attention/fold.h"

#include <numbers>

#include "generator/wave.h"

namespace attune::inline kernel_parts {

Values flatten(const RowState& state) {
  Values all = {state.reference, state.sum};
  all.insert(all.end(), state.output.begin(), state.output.end());
  return all;
}

RowState unflatten(const Values& all) { return {all[0], all[1], {all.begin() + 2, all.end()}}; }

RowState fold(std::span<const RowState> parts) {
  RowState total = parts[0];
  for (const RowState& part : parts.subspan(1)) total.reference = max(total.reference, part.reference);
  for (size_t index = 0; index < parts.size(); ++index) {
    const RowState& part = parts[index];
    const Value weight = exp2((part.reference - total.reference) * std::numbers::log2e);
    const auto add = [&](Value& to, Value term) { to = index == 0 ? term * weight : fma(term, weight, to); };
    add(total.sum, part.sum);
    for (size_t channel = 0; channel < total.output.size(); ++channel) {
      add(total.output[channel], part.output[channel]);
    }
  }
  return total;
}

OrderedFold::OrderedFold(const RowState& total, const RowState& later) {
  constexpr double kMargin = 16;
  const Value moves = (later.reference - total.reference > kMargin) | (total.reference <= kEmptyReference);
  reference_ = select(moves, max(later.reference, kEmptyReference), total.reference);
  total_weight_ = exp2((total.reference - reference_) * std::numbers::log2e);
  later_weight_ = exp2((later.reference - reference_) * std::numbers::log2e);
}

Value OrderedFold::rescales() const { return differ(total_weight_, 1); }

RowState OrderedFold::rescaled(RowState total) const {
  total.sum = total.sum * total_weight_;
  for (Value& element : total.output) element = element * total_weight_;
  return total;
}

RowState OrderedFold::added(RowState total, const RowState& later) const {
  total.reference = reference_;
  total.sum = fma(later.sum, later_weight_, total.sum);
  for (size_t channel = 0; channel < total.output.size(); ++channel) {
    total.output[channel] = fma(later.output[channel], later_weight_, total.output[channel]);
  }
  return total;
}

}  // namespace attune::inline kernel_parts
