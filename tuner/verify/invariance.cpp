#include "tuner/verify/invariance.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "core/contract.h"
#include "core/work_list.h"
#include "tuner/verify/gradient_accuracy.h"
#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/made_up_functions.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/reference.h"

namespace attune {
namespace {

// Decode, speculative decode, a chunk of prefill, or all of it.
Piece random_piece(const Problem& problem, const Inputs& subject, Dice& dice) {
  const int queries = subject.shape().seqlen_q;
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
    if (problem.corner == Corner::kTopLeft || problem.backward()) piece.left_padding %= 80;
    if (!can_pad_left(problem, subject)) piece.left_padding = 0;
    if (!can_pad_right(problem)) piece.right_padding = 0;
  }
  return piece;
}

bool same_bits(double one, double other) {
  return std::bit_cast<uint64_t>(one) == std::bit_cast<uint64_t>(other);
}

std::optional<std::string> channel_difference(std::span<const double> got, std::span<const double> expected) {
  const auto [ours, theirs] = std::ranges::mismatch(got, expected, same_bits);
  if (ours == got.end()) return std::nullopt;
  std::ostringstream text;
  text << "channel " << ours - got.begin() << " is " << std::hexfloat << *ours << " for " << *theirs;
  return text.str();
}

std::optional<std::string> first_difference(const std::vector<Results>& pieces, const Results& standard) {
  for (const Results& piece : pieces) {
    for (const auto& [row, got] : piece) {
      const RowResult& expected = standard.at(row);
      const auto in_o = channel_difference(got.o, expected.o);
      if (!in_o && same_bits(got.lse, expected.lse)) continue;
      std::ostringstream text;
      text << "query " << row.position << ", head " << row.head << ": " << (in_o ? *in_o + "; " : "")
           << "LSE is " << std::hexfloat << got.lse << " for " << expected.lse;
      return text.str();
    }
  }
  return std::nullopt;
}

std::optional<std::string> first_difference(const std::vector<Gradients>& pieces, const Gradients& standard) {
  for (const Gradients& piece : pieces) {
    for (const auto& [gradient, rows] : piece) {
      for (const auto& [row, got] : rows) {
        if (const auto difference = channel_difference(got, standard.at(gradient).at(row)))
          return to_string(gradient, row) + ": " + *difference;
      }
    }
  }
  return std::nullopt;
}

void adapt_to_backward(Presentation& presentation, int group_size, Dice& dice) {
  presentation.by_groups = false;
  presentation.splits = dice.between(1, group_size);
  // dK and dV are sums over a whole group.
  if (presentation.heads != 0) presentation.heads = group_size;
  presentation.first_head -= presentation.first_head % group_size;
  presentation.gradients = random_gradient_call(dice);
  presentation.gradients->d_o_repeats = Repeats::kNothing;
  if (dice.one_in(2)) make_dense(presentation.placement, dice);
}

std::vector<Presentation> presentations_for_candidate(const Kernel& candidate, const Inputs& subject) {
  std::vector<Presentation> presentations;
  const auto add = [&]() -> Presentation& { return presentations.emplace_back(whole(subject)); };
  add();
  if (!candidate.problem.backward()) {
    add().splits = 3;
    add().splits = 2;
    presentations.back().by_groups = true;
  }
  if (candidate.takes_lists()) add().splits = listed(1);
  if (!candidate.spills_scores()) return presentations;
  for (int room_tiles : {kAllRoom, 1}) {
    add().placement = {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform};
    presentations.back().gradients = {.optional_outputs = false, .room_tiles = room_tiles};
  }
  return presentations;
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
    if (is_copy && !subject.key_mask(0).empty()) subject.key_mask(0)[key] = subject.key_mask(0)[key - half];
    for (int head = 0; head < subject.shape().heads_kv; ++head) {
      if (is_copy) std::ranges::copy(subject.k(0, key - half, head), subject.k(0, key, head).begin());
      const std::span<float> value = subject.v(0, key, head);
      for (size_t channel = 1; channel < value.size(); channel += 2) {
        value[channel] = is_copy ? -subject.v(0, key - half, head)[channel] : 0;
      }
    }
  }
}

// Every eighth channel of K and V is 0. A group's query heads come in pairs, which are alike but for the sign
// of Q and dO in those channels, so dK and dV cancel there. dQ cancels in channels where all keys are alike,
// since a row of dS sums to dLSE.
void cancel_gradient_channels(Inputs& subject) {
  const auto each = [](std::span<float> channels, size_t first, float factor, float term = 0) {
    for (size_t channel = first; channel < channels.size(); channel += 8)
      channels[channel] = channels[channel] * factor + term;
  };
  const Shape& shape = subject.shape();
  for (int key = 0; key < shape.seqlen_kv; ++key) {
    for (int head = 0; head < shape.heads_kv; ++head) {
      each(subject.k(0, key, head), 0, 0);
      each(subject.v(0, key, head), 0, 0);
      each(subject.k(0, key, head), 1, 0, 1);
    }
  }
  for (const Row& row : subject.rows()) {
    const int member = row.head % shape.group_size();
    const std::span<float> query = subject.q(0, row.position, row.head);
    const auto given = subject.upstream(row);
    each(given.o, 0, 0);
    if (row.position % 2 == 0) given.d_lse = 0;
    if (member % 2 == 1) {
      const auto twin = subject.upstream({0, row.position, row.head - 1});
      std::ranges::copy(subject.q(0, row.position, row.head - 1), query.begin());
      std::ranges::copy(twin.o, given.o.begin());
      std::ranges::copy(twin.d_o, given.d_o.begin());
      given.lse = twin.lse;
      given.d_lse = twin.d_lse;
    }
    const float sign = member % 2 == 1 ? -1 : member + 1 < shape.group_size() ? 1 : 0;
    each(query, 0, sign);
    each(given.d_o, 0, sign);
  }
}

}  // namespace

Problem arithmetic_of(Problem problem) {
  if (!problem.lists_tokens()) problem.kv = KvStorage::kPacked;
  problem.page_size = kAnyPageSize;
  problem.layout = KvLayout::kRows;
  problem.key_mask = false;
  problem.block_queries = problem.block_keys = 0;
  return problem;
}

void cancel_channels(Inputs& subject) {
  (subject.problem().backward() ? cancel_gradient_channels : cancel_odd_channels)(subject);
}

Inputs make_subject(const Problem& problem, int heads_q, int heads_kv, Lengths lengths, uint64_t seed) {
  // A multiple of 4 gives the key mask holes and no padding, which would move the segments off the lengths.
  Inputs subject = make_inputs({.problem = problem}, {.heads_q = heads_q,
                                                      .heads_kv = heads_kv,
                                                      .lengths = {lengths},
                                                      .planted = Planted::kLateMaximum,
                                                      .seed = 4 * seed,
                                                      .gradients = GradientCall{.d_lse = seed % 2 == 1}});
  if (problem.has_block_map())
    subject.functions.block_map = block_map_of_mask(problem, subject.shape(), subject.functions);
  cancel_channels(subject);
  if (problem.backward()) give_forward_results(subject);
  return subject;
}

Presentation random_presentation(const Problem& problem, const Inputs& subject, Dice& dice) {
  const Shape& shape = subject.shape();
  Presentation presentation{.splits = dice.pick({1, 2, 3, dice.between(4, 30)}),
                            .by_groups = problem.invariant() && dice.one_in(2),
                            .dispatch = dice.any<Dispatch>()};
  const bool moves = can_move_in_batch(problem);
  const int pieces =
      shape.seqlen_kv > kGroupKeys / 2 || !moves ? 1 : dice.between(1, problem.backward() ? 2 : 3);
  for (int count = 0; count < pieces; ++count)
    presentation.pieces.push_back(random_piece(problem, subject, dice));
  for (int count = dice.below(4); count > 0; --count) {
    presentation.pieces.insert(
        presentation.pieces.begin() + (moves ? dice.below(presentation.pieces.size() + 1) : 1),
        {.stranger = Lengths{dice.pick({0, 1, 1, 7}), dice.below(dice.pick({3, 100, 700}))}});
  }
  if (can_shard_heads(problem) && dice.one_in(2)) {
    presentation.heads = dice.pick({1, shape.group_size()});
    presentation.first_head = presentation.heads * dice.below(shape.heads_q / presentation.heads);
  }
  presentation.placement = random_placement(problem, presentation.pieces.size(), dice);
  presentation.placement.least_bound_kv = dice.pick({0, 0, 5000, 70000});
  presentation.placement.understated = dice.one_in(4);
  if (dice.one_in(3)) presentation.splits = random_list(dice);
  if (problem.backward()) adapt_to_backward(presentation, shape.group_size(), dice);
  return presentation;
}

Standard::Standard(const Gpu& gpu, const Kernel& kernel, Inputs subject) : subject_(std::move(subject)) {
  Accuracy accuracy;
  if (kernel.problem.backward()) {
    gradients_ = present_backward(gpu, kernel, subject_, whole(subject_)).front();
    accuracy = compare(subject_, gradients_);
  } else {
    results_ = present(gpu, kernel, subject_, whole(subject_)).front();
    accuracy = compare(subject_, results_);
  }
  if (!accuracy.passed()) throw Error("the standard, " + kernel.schedule + ", is wrong: " + accuracy.failure);
}

std::optional<std::string> Standard::difference(const Gpu& gpu, const Kernel& kernel,
                                                const Presentation& presentation) const {
  const auto found = kernel.problem.backward()
                         ? first_difference(present_backward(gpu, kernel, subject_, presentation), gradients_)
                         : first_difference(present(gpu, kernel, subject_, presentation), results_);
  if (!found) return std::nullopt;
  return to_string(subject_.shape()) + " served as " + to_string(presentation) + ": " + *found;
}

Standard standard_for_candidates(const Gpu& gpu, const Kernel& contract_default) {
  if (contract_default.problem.backward()) {
    const Case spec = case_of_many_passes(contract_default);
    return {gpu, contract_default,
            make_subject(contract_default.problem, spec.heads_q, 1, spec.lengths.front(), 1)};
  }
  // Two groups, the second of two segments.
  constexpr Lengths kLengths{3, kGroupKeys + kSegmentKeys + 70};
  return {gpu, contract_default, make_subject(contract_default.problem, 5, 1, kLengths, 1)};
}

std::optional<std::string> candidate_difference(const Gpu& gpu, const Standard& standard,
                                                const Kernel& candidate) {
  for (const Presentation& presentation : presentations_for_candidate(candidate, standard.subject())) {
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
  int queries = std::min(keys, is_short ? dice.pick({9, 90, 150}) : dice.between(3, 5));
  // Training has as many queries as keys.
  if (kernels.front().problem.backward() && keys < kShortSegmentKeys && !dice.one_in(3)) queries = keys;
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
