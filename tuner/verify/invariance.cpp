#include "tuner/verify/invariance.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "core/contract.h"
#include "core/work_list.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/reference.h"

namespace attune {
namespace {

// Decode, speculative decode, a chunk of prefill, or all of it.
Piece random_piece(const Problem& problem, int queries, Dice& dice) {
  Piece piece{0, queries};
  if (can_drop_last_queries(problem) && dice.one_in(2)) piece.end_query = dice.between(1, queries);
  if (can_drop_first_queries(problem)) {
    const int count = dice.pick({1, dice.between(2, 8), dice.between(1, queries), queries});
    piece.first_query = std::max(piece.end_query - count, 0);
  }
  if (problem.key_mask) {
    piece.left_padding = dice.pick({0, dice.between(1, 20), dice.between(21, 700)});
    piece.right_padding = dice.pick({0, dice.between(1, 9)});
    // There each key of padding costs a query.
    if (problem.corner == Corner::kTopLeft) piece.left_padding %= 80;
  }
  return piece;
}

bool same_bits(double one, double other) {
  return std::bit_cast<uint64_t>(one) == std::bit_cast<uint64_t>(other);
}

std::optional<std::string> row_difference(const RowResult& got, const RowResult& expected) {
  const auto [ours, theirs] = std::ranges::mismatch(got.o, expected.o, same_bits);
  if (ours == got.o.end() && same_bits(got.lse, expected.lse)) return std::nullopt;
  std::ostringstream text;
  text << std::hexfloat;
  if (ours != got.o.end())
    text << "channel " << ours - got.o.begin() << " is " << *ours << " for " << *theirs << "; ";
  text << "LSE is " << got.lse << " for " << expected.lse;
  return text.str();
}

}  // namespace

Problem arithmetic_of(Problem problem) {
  problem.kv = KvStorage::kPacked;
  problem.page_size = kAnyPageSize;
  problem.layout = KvLayout::kRows;
  problem.key_mask = false;
  return problem;
}

// Of the keys that every query sees, the second half repeats the first, but with V's odd channels negated.
// The other keys have 0 there.
void cancel_odd_channels(Inputs& subject) {
  const Lengths length = subject.lengths().front();
  const int begin = std::max(subject.reach(0, length.q - 1).window.begin, subject.first_kept(0));
  // The last key is left alone, since it may hold the late maximum.
  const int half = (subject.reach(0, 0).window.end - 1 - begin) / 2;
  if (subject.problem().v_in_k || half < 1) return;
  for (int key = 0; key < length.kv; ++key) {
    const bool is_original = key >= begin && key < begin + half;
    const bool is_copy = key >= begin + half && key < begin + 2 * half;
    if (is_original) continue;
    if (is_copy && subject.problem().key_mask) subject.key_mask(0)[key] = subject.key_mask(0)[key - half];
    for (int head = 0; head < subject.shape().heads_kv; ++head) {
      if (is_copy) std::ranges::copy(subject.k(0, key - half, head), subject.k(0, key, head).begin());
      const std::span<float> value = subject.v(0, key, head);
      for (size_t channel = 1; channel < value.size(); channel += 2) {
        value[channel] = is_copy ? -subject.v(0, key - half, head)[channel] : 0;
      }
    }
  }
}

Inputs make_subject(const Problem& problem, int heads_q, int heads_kv, Lengths lengths, uint64_t seed) {
  // A multiple of 4 gives the key mask holes and no padding, which would move the segments off the lengths.
  Inputs subject = make_inputs({.problem = problem}, {.heads_q = heads_q,
                                                      .heads_kv = heads_kv,
                                                      .lengths = {lengths},
                                                      .planted = Planted::kLateMaximum,
                                                      .seed = 4 * seed});
  cancel_odd_channels(subject);
  return subject;
}

Presentation random_presentation(const Problem& problem, const Inputs& subject, Dice& dice) {
  const Shape& shape = subject.shape();
  Presentation presentation{.splits = dice.pick({1, 2, 3, dice.between(4, 30)}),
                            .by_groups = problem.invariant() && dice.one_in(2),
                            .dispatch = dice.any<Dispatch>()};
  const int pieces = shape.seqlen_kv > kGroupKeys / 2 ? 1 : dice.between(1, 3);
  for (int count = 0; count < pieces; ++count)
    presentation.pieces.push_back(random_piece(problem, shape.seqlen_q, dice));
  for (int count = dice.below(4); count > 0; --count) {
    presentation.pieces.insert(
        presentation.pieces.begin() + dice.below(presentation.pieces.size() + 1),
        {.stranger = Lengths{dice.pick({0, 1, 1, 7}), dice.below(dice.pick({3, 100, 700}))}});
  }
  if (dice.one_in(2)) {
    presentation.heads = dice.pick({1, shape.group_size()});
    presentation.first_head = presentation.heads * dice.below(shape.heads_q / presentation.heads);
  }
  presentation.placement = random_placement(problem, presentation.pieces.size(), dice);
  presentation.placement.least_bound_kv = dice.pick({0, 0, 5000, 70000});
  presentation.placement.understated = dice.one_in(4);
  if (dice.one_in(3)) presentation.splits = random_list(dice);
  return presentation;
}

Standard::Standard(const Gpu& gpu, const Kernel& kernel, Inputs subject)
    : subject_(std::move(subject)), results_(present(gpu, kernel, subject_, whole(subject_)).front()) {
  const Accuracy accuracy = compare(subject_, results_);
  if (!accuracy.passed()) throw Error("the standard, " + kernel.schedule + ", is wrong: " + accuracy.failure);
}

std::optional<std::string> Standard::difference(const Gpu& gpu, const Kernel& kernel,
                                                const Presentation& presentation) const {
  for (const Results& piece : present(gpu, kernel, subject_, presentation)) {
    for (const auto& [row, result] : piece) {
      const auto difference = row_difference(result, results_.at(row));
      if (!difference) continue;
      return to_string(subject_.shape()) + " served as " + to_string(presentation) + ": query " +
             std::to_string(row.position) + ", head " + std::to_string(row.head) + ": " + *difference;
    }
  }
  return std::nullopt;
}

Standard standard_for_candidates(const Gpu& gpu, const Kernel& contract_default) {
  // Two groups, the second of two segments.
  constexpr Lengths kLengths{3, kGroupKeys + kSegmentKeys + 70};
  return {gpu, contract_default, make_subject(contract_default.problem, 5, 1, kLengths, 1)};
}

std::optional<std::string> candidate_difference(const Gpu& gpu, const Standard& standard,
                                                const Kernel& candidate) {
  Presentation presentation = whole(standard.subject());
  for (const auto& [splits, by_groups] : {std::pair(1, false), {3, false}, {2, true}, {listed(1), false}}) {
    if (is_listed(splits) && !candidate.takes_lists()) continue;
    presentation.splits = splits;
    presentation.by_groups = by_groups;
    if (auto difference = standard.difference(gpu, candidate, presentation)) return difference;
  }
  return std::nullopt;
}

std::optional<std::string> find_difference(const Gpu& gpu, std::span<const Kernel> kernels, int keys,
                                           uint64_t seed) {
  Dice dice(seed);
  const bool is_short = keys <= kShortSegmentKeys + 1;
  const int heads_kv = is_short ? dice.between(1, 2) : 1;
  const int group_size = dice.between(2, 3);
  const int queries = std::min(keys, is_short ? dice.pick({9, 90, 150}) : dice.between(3, 5));
  // A subject with holes can go only to the kernels that have a key mask.
  const auto masked =
      std::ranges::find_if(kernels, [](const Kernel& kernel) { return kernel.problem.key_mask; });
  const bool holes = masked != kernels.end() && dice.one_in(3);
  const Kernel& first = holes ? *masked : kernels.front();
  Problem problem = first.problem;
  problem.key_mask = holes;
  const Standard standard(
      gpu, first, make_subject(problem, heads_kv * group_size, heads_kv, {queries, keys}, dice.seed()));
  for (const Kernel& kernel : kernels) {
    if (holes && !kernel.problem.key_mask) continue;
    const auto difference =
        standard.difference(gpu, kernel, random_presentation(kernel.problem, standard.subject(), dice));
    if (!difference) continue;
    return to_string(kernel.problem) + " " + kernel.schedule + " differs from " + to_string(first.problem) +
           " " + first.schedule + " on " + *difference;
  }
  return std::nullopt;
}

}  // namespace attune
