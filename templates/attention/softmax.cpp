#include "templates/attention/softmax.h"

#include <cmath>
#include <numbers>

#include "core/contract.h"
#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

// A reference moves for a weight past 2^kLimitLog2, which even fp8 holds. Where maxima are skipped, it moves
// only once a sum of weights shows such a one, so the type must hold that sum.
constexpr double kLimitLog2 = 7.75, kSummedFp8LimitLog2 = 5.75;
// fp8 has few small numbers, so all its weights are multiplied by 2 to this power until `finish`.
constexpr double kFp8LiftLog2 = 5;
// A weight's exponent is normally one fma: score * scale - reference * scale. If the second term is larger
// than this, its rounding would show in the weights, or even overflow them. Such a "huge" row instead
// subtracts its reference from each score before scaling.
constexpr double kHugeLog2 = 1024;

// Two chains halve the latency, and AMD still merges each pair of maxima into one instruction.
Value reduce(std::span<const Value> values, Value (*combine)(const ir::Operand&, const ir::Operand&)) {
  std::array chains = {values[0], values[1]};
  for (size_t index = 2; index < values.size(); ++index) {
    chains[index % 2] = combine(chains[index % 2], values[index]);
  }
  return combine(chains[0], chains[1]);
}

// Adds the sums of the two halves, recursively. At most `run` values are summed by `reduce` instead.
Value sum_in_pairs(std::span<const Value> values, size_t run) {
  if (values.size() == 1) return values[0];
  if (values.size() <= run) return reduce(values, ir::operator+);
  const size_t half = values.size() / 2;
  const Value first = sum_in_pairs(values.first(half), run);
  return first + sum_in_pairs(values.subspan(half), run);
}

// As many weights at the limit as the type's largest number holds. So a sum of these that is small enough has
// no weight that overflows, and one that is not has a weight that moves its reference.
size_t weights_per_test(DataType dtype) {
  return dtype == DataType::kE4m3fnuz ? 4 : dtype == DataType::kE4m3fn ? 8 : 256;
}

Values lane_maxima(const Tile& scores) {
  Values all;
  for (const Values& row : scores.registers) all.push_back(reduce(row, ir::max));
  return all;
}

Values column(const std::vector<Values>& lists, int index) {
  Values values;
  for (const Values& list : lists) values.push_back(list[index]);
  return values;
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(const Variant& variant, const MatrixLayout& layout, const Values& scales)
    : layout_(layout),
      weights_per_sum_(variant.problem.invariant() ? kKeysPerSum / layout.lanes_per_row : SIZE_MAX),
      limit_log2_(is_fp8(variant.weights_dtype()) && variant.schedule.skips_maxima ? kSummedFp8LimitLog2
                                                                                   : kLimitLog2),
      weights_per_test_(weights_per_test(variant.weights_dtype())),
      lift_log2_(is_fp8(variant.weights_dtype()) ? kFp8LiftLog2 : 0),
      scales_(scales),
      any_huge_(scales[0].builder().constant(ir::kBool, 1)) {
  for (Value scale : scales) {
    scales_log2_.push_back(min(scale * std::numbers::log2e, std::numeric_limits<float>::max()));
    references_.emplace_back(scale.builder().f32(kEmptyReference));
    shifts_.emplace_back(scale.builder().f32(0));
    sums_.emplace_back(scale.builder().f32(0));
    if (variant.problem.largest_scores) largest_.emplace_back(scale.builder().f32(kEmptyReference));
  }
}

Value OnlineSoftmax::across_row(Value value, Combine combine) const {
  for (int lanes = 1; lanes < layout_.lanes_per_row; lanes *= 2) {
    value = combine_lanes(value, lanes * layout_.lane_stride, combine);
  }
  return value;
}

Value OnlineSoftmax::exponent(int row, Value score) const {
  return fma(score, scales_log2_[row], shifts_[row].get());
}

Value OnlineSoftmax::outgrows(int row, Value score) const { return exponent(row, score) > limit_log2_; }

Value OnlineSoftmax::is_huge(int row, Value reference) const {
  return (magnitude(reference * scales_log2_[row]) > kHugeLog2) | equal(reference, kEmptyReference);
}

Value OnlineSoftmax::subtracted(int row) const {
  return select(is_huge(row, references_[row].get()), references_[row].get(), 0);
}

// Moves the reference to `largest` if that outgrows it; a huge row's moves for any larger score. Returns the
// factor by which the row's earlier weights must be multiplied.
Value OnlineSoftmax::move_reference(int row, Value largest, Value restarts) {
  const Value before = select(restarts, kEmptyReference, references_[row].get());
  const Value moves = select(is_huge(row, before), largest > before, outgrows(row, largest));
  const Value reference = select(moves, largest, before);
  const Value correction = select(restarts, 0, exp2((before - reference) * scales_log2_[row]));
  references_[row].set(reference);
  shifts_[row].set(
      select(is_huge(row, reference), lift_log2_, fma(negate(reference), scales_log2_[row], lift_log2_)));

  return correction;
}

// Returns each row's correction. A huge row's scores, less its reference, go into `shifted`.
Values OnlineSoftmax::move_references(const Tile& scores, const Values& largest, Value restarts,
                                      TileVar& shifted) {
  Builder& b = restarts.builder();
  Values factors(largest.size());
  Value huge = b.constant(ir::kBool, 0);
  for (int row = 0; row < scores.lane_rows(); ++row) {
    factors[row] = move_reference(row, across_row(largest[row], ir::max), restarts);
    sums_[row].set(sums_[row].get() * factors[row]);
    huge = huge | is_huge(row, references_[row].get());
  }
  any_huge_.set(any_lane(huge));
  b.when(b.rarely(any_huge_.get()), [&] {
    Tile changed = scores;
    for (int row = 0; row < scores.lane_rows(); ++row) {
      const Value reference = subtracted(row);
      for (Value& score : changed[row]) score = score - reference;
    }
    shifted.set(changed);
  });
  return factors;
}

Tile OnlineSoftmax::exponentials(Tile scores) const {
  for (int row = 0; row < scores.lane_rows(); ++row) {
    for (Value& weight : scores[row]) weight = exp2(exponent(row, weight));
  }
  return scores;
}

// A sum needs every weight, so pinning it stops the exponentials from sinking past the next wait.
void OnlineSoftmax::add_to_sums(const Values& sums) {
  for (size_t row = 0; row < sums_.size(); ++row) sums_[row].set(pin(sums_[row].get() + sums[row]));
}

OnlineSoftmax::Step OnlineSoftmax::update(const Tile& scores, Value restarts) {
  Builder& b = restarts.builder();
  const Registers before = progress();
  const Values largest = lane_maxima(scores);
  for (size_t row = 0; row < largest_.size(); ++row)
    largest_[row].set(max(largest_[row].get(), largest[row]));
  Value outgrown = b.constant(ir::kBool, 0);
  for (int row = 0; row < scores.lane_rows(); ++row) outgrown = outgrown | outgrows(row, largest[row]);
  const Value moved = restarts | any_huge_.get() | any_lane(outgrown);
  TileVar shifted(scores);
  Vars corrections(Values(scores.lane_rows(), b.f32(1)));
  b.when(b.rarely(moved), [&] { corrections.set(move_references(scores, largest, restarts, shifted)); });
  const Tile weights = exponentials(shifted.get());
  add_to_sums(sums_of(weights));
  return {weights, moved, corrections.get(), before};
}

// It takes a run of keys at a time, so that few weights are ever held as f32.
OnlineSoftmax::Rounded OnlineSoftmax::weigh_and_round(const Tile& scores, const Rounding& round) const {
  const size_t run = kKeysPerSum / layout_.lanes_per_row, part = std::min(run, weights_per_test_);
  Rounded result{.weights = {.layout = layout_, .registers = Registers(scores.lane_rows())}};
  for (int row = 0; row < scores.lane_rows(); ++row) {
    Values parts;
    for (size_t first = 0; first < scores[row].size(); first += run) {
      Values weights;
      for (size_t index = first; index < std::min(first + run, scores[row].size()); ++index)
        weights.push_back(exp2(exponent(row, scores[row][index])));
      for (size_t index = 0; index < weights.size(); index += part)
        parts.push_back(
            reduce(std::span(weights).subspan(index, std::min(part, weights.size() - index)), ir::operator+));
      const Tile some = round({layout_, ir::kF32, {weights}});
      result.weights.type = some.type;
      result.weights[row].insert(result.weights[row].end(), some[0].begin(), some[0].end());
      keep_order(parts[0].builder());
    }
    result.sums.push_back(sum_in_pairs(parts, 1));
    if (weights_per_test_ > run) parts = {result.sums.back()};
    result.tested.insert(result.tested.end(), parts.begin(), parts.end());
  }
  return result;
}

Tile OnlineSoftmax::update_hopefully(const Tile& scores, const Rounding& round,
                                     const std::function<void(const Values&)>& correct) {
  Builder& b = scales_[0].builder();
  const Rounded guess = weigh_and_round(scores, round);
  TileVar weights(guess.weights);
  // Sums are not negative, so they have the order of their bits. Integers need no check for signalling NaNs.
  Value largest = guess.tested[0].bits_as(ir::kI32);
  for (Value sum : guess.tested) largest = max(largest, sum.bits_as(ir::kI32));
  const Value limit =
      select(any_huge_.get(), 0,
             b.f32(std::exp2(limit_log2_) * static_cast<double>(weights_per_test_)).bits_as(ir::kI32));
  Vars sums(guess.sums);
  b.when(b.rarely(any_lane(equal(unsigned_min(largest, limit), limit))), [&] {
    TileVar shifted(scores);
    const Values corrections =
        move_references(scores, lane_maxima(scores), b.constant(ir::kBool, 0), shifted);
    const Rounded exact = weigh_and_round(shifted.get(), round);
    sums.set(exact.sums);
    weights.set(exact.weights);
    correct(corrections);
  });
  add_to_sums(sums.get());
  return weights.get();
}

void OnlineSoftmax::adopt(const Registers& progress) {
  for (size_t row = 0; row < sums_.size(); ++row) {
    references_[row].set(progress[row][0]);
    sums_[row].set(progress[row][1]);
    if (!largest_.empty()) largest_[row].set(progress[row][2]);
  }
}

Values OnlineSoftmax::maxima(const Tile& scores) const {
  Values all = lane_maxima(scores);
  for (Value& largest : all) largest = across_row(largest, ir::max);
  return all;
}

OnlineSoftmax::Step OnlineSoftmax::follow(const std::vector<Values>& maxima, Value restarts) {
  Step step{.moved = restarts, .progress_before = progress()};
  for (int row = 0; row < std::ssize(sums_); ++row) {
    Value largest = maxima[0][row];
    for (size_t part = 1; part < maxima.size(); ++part) largest = max(largest, maxima[part][row]);
    step.corrections.push_back(move_reference(row, largest, restarts));
    step.moved = step.moved | any_lane(differ(step.corrections[row], 1));
  }
  return step;
}

Registers OnlineSoftmax::offsets() const {
  Registers all(shifts_.size());
  for (int row = 0; row < std::ssize(all); ++row) all[row] = {subtracted(row), shifts_[row].get()};
  return all;
}

Tile OnlineSoftmax::weights_with(const Registers& offsets, const Tile& scores) const {
  Tile weights = scores;
  for (int row = 0; row < weights.lane_rows(); ++row) {
    for (Value& weight : weights[row])
      weight = exp2(fma(weight - offsets[row][0], scales_log2_[row], offsets[row][1]));
  }
  return weights;
}

Values OnlineSoftmax::sums_of(const Tile& weights) const {
  Values sums;
  for (const Values& row : weights.registers) sums.push_back(sum_in_pairs(row, weights_per_sum_));
  return sums;
}

void OnlineSoftmax::count(const Step& step, const std::vector<Values>& sums) {
  for (size_t row = 0; row < sums_.size(); ++row)
    sums_[row].set(sums_[row].get() * step.corrections[row] + sum_in_pairs(column(sums, row), 1));
}

Registers OnlineSoftmax::progress() const {
  Registers all;
  for (size_t row = 0; row < sums_.size(); ++row) all.push_back({references_[row].get(), sums_[row].get()});
  for (size_t row = 0; row < largest_.size(); ++row) all[row].push_back(largest_[row].get());
  return all;
}

std::vector<RowState> OnlineSoftmax::finish(const Registers& progress, const Tile& output) const {
  std::vector<RowState> states(output.lane_rows());
  for (int row = 0; row < output.lane_rows(); ++row) {
    const Value sum = across_row(progress[row][1], ir::operator+);
    Value reference = progress[row][0], factor = sum.builder().f32(std::exp2(-lift_log2_));
    if (!largest_.empty()) {
      reference = across_row(progress[row][2], ir::max);
      factor = factor * exp2((progress[row][0] - reference) * scales_log2_[row]);
    }
    states[row] = {select(equal(sum, 0), kEmptyReference, reference * scales_[row]), sum * factor,
                   output[row]};
    for (Value& element : states[row].output) element = element * factor;
  }
  return states;
}

}  // namespace attune::inline kernel_parts
