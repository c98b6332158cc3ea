#include "tuner/search/search.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/backward_geometry.h"
#include "core/contract.h"
#include "core/integer.h"
#include "runtime/selection.h"

namespace attune {
namespace {

constexpr double kTie = 1.01;
constexpr double kWithinReach = 1.3;  // A kernel further behind than this is not saved by its split count.
// A list's default is always near its best, and a grid's less so.
constexpr double kListWithinReach = 1.03, kGridWithinReach = 1.3;
// A mix stands for other steps like it. A list's time does not depend on their order, and a grid's does:
// most of all if it has no splits to give to a long sequence.
constexpr double kGridOnMix = 1.03, kUnsplitOnMix = 1.15;
constexpr size_t kMostSurvivors = 24;
constexpr size_t kFinalists = 3;
constexpr int kFinalSamples = 9;
constexpr int kLeastFinalSamples = 3;

// The fraction of the budget by which each step ends.
constexpr double kFirstWalkEnds = 0.2;
constexpr double kScreeningEnds = 0.6;
constexpr double kWalkingEnds = 0.8;
constexpr double kHalvingEnds = 0.9;

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * (values.size() - 1);
  const size_t below = position;
  const size_t above = std::min(below + 1, values.size() - 1);
  return values[below] + (position - below) * (values[above] - values[below]);
}

// The blocks, or with invariant numerics the segments, that the keys in reach of the last query fall into.
int most_parts(const Kernel& kernel, const Shape& shape) {
  const int keys = kernel.problem.keys_in_reach(shape.seqlen_kv);
  if (!kernel.problem.invariant() || keys == 0) return ceil_div(keys, kernel.keys_per_block);
  return segment_of(shape.seqlen_kv - 1) - segment_of(shape.seqlen_kv - keys) + 1;
}

// The workgroups of an unsplit kernel for dK and dV.
int64_t key_tiles(const Kernel& kernel, const Shape& shape) {
  return std::max<int64_t>(ceil_div(shape.tokens_kv(), kernel.keys_per_workgroup), 1) * shape.heads_kv;
}

std::vector<int> backward_split_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  // Past this, the last round is too small a part of the time to repay the partial results.
  constexpr int kMostRounds = 16;
  const int64_t to_fill =
      int64_t{kMostRounds} * compute_units * kernel.workgroups_per_unit / key_tiles(kernel, shape);
  std::set<int> rungs = {1, default_backward_splits(kernel, shape, compute_units)};
  for (int splits = 2; splits <= std::min<int64_t>(to_fill, kMaxSplits); ++splits) {
    if (can_be_timed(kernel, shape, splits)) rungs.insert(splits);
  }
  return {rungs.begin(), rungs.end()};
}

class Search {
 public:
  Search(const SearchSpace& space, const Sampler& sampler) : space_(space), sampler_(sampler) {}

  Ranking by_halving() {
    screen(space_.baseline());
    if (space_.incumbent) screen(*space_.incumbent);
    for (const Candidate& hint : space_.hints) {
      if (before(kScreeningEnds)) screen(on_ladder(hint));
    }
    walk_both_ladders(by_time().front(), kFirstWalkEnds);
    const Candidate leader = by_time().front();
    for (int kernel : kernels_that_fit()) {
      if (!before(kScreeningEnds)) break;
      if (is_listed(leader.splits)) {
        screen(on_ladder({kernel, leader.splits}));
        screen(on_ladder(counterpart({kernel, leader.splits})));
        continue;
      }
      // As many workgroups as the leader has.
      const int64_t splits = leader.splits * workgroups(leader.kernel) / workgroups(kernel);
      screen(on_ladder({kernel, static_cast<int>(std::min<int64_t>(splits, kMaxSplits))}));
      // A leader with large blocks may do best unsplit on an idle chip, where small blocks need splits.
      if (leader.splits == 1)
        screen(on_ladder({kernel, static_cast<int>(space_.compute_units / workgroups(kernel))}));
    }
    std::set<int> walked;
    for (const Candidate& candidate : by_time()) {
      if (time_us(candidate) > kWithinReach * time_us(by_time().front())) break;
      if (walked.insert(candidate.kernel).second) walk_splits(candidate, kWalkingEnds);
    }
    walk_both_ladders(by_time().front(), kWalkingEnds);
    return hold_final(halve());
  }

  Ranking exhaustively() {
    std::vector<Candidate> all;
    for (int kernel : space_.kernels) {
      for (const auto& rungs : {ladder({kernel, 1}), ladder({kernel, kDefaultList})}) {
        for (int splits : rungs) all.push_back({kernel, splits});
      }
    }
    for (const Candidate& candidate : all) screen(candidate);
    for (int round = 1; round < kFinalSamples; ++round) resample(all);
    return hold_final(by_time());
  }

 private:
  bool before(double fraction) const { return sampler_.spent() < fraction; }
  double time_us(const Candidate& candidate) const { return trials_.at(candidate).median_us(); }
  bool is_backward() const { return space_.all_kernels[space_.kernels.front()].problem.backward(); }
  // Those that each split adds.
  int64_t workgroups(int index) const {
    const Kernel& kernel = space_.all_kernels[index];
    return is_backward() ? key_tiles(kernel, space_.shape) : workgroups_per_split(kernel, space_.shape);
  }

  // The candidate's own kind: lists, or split counts.
  std::vector<int> ladder(const Candidate& candidate) const {
    const Kernel& kernel = space_.all_kernels[candidate.kernel];
    return is_listed(candidate.splits) ? list_ladder(kernel, space_.shape, space_.compute_units)
                                       : split_ladder(kernel, space_.shape, space_.compute_units);
  }

  // The default of the other kind.
  Candidate counterpart(const Candidate& candidate) const {
    if (!is_listed(candidate.splits)) return {candidate.kernel, kDefaultList};
    return {candidate.kernel,
            default_splits(space_.all_kernels[candidate.kernel], space_.shape, space_.compute_units)};
  }

  Candidate on_ladder(Candidate candidate) const {
    if (ladder(candidate).empty()) candidate = counterpart(candidate);
    const std::vector<int> rungs = ladder(candidate);
    return {candidate.kernel,
            *std::prev(std::ranges::upper_bound(rungs, std::max(candidate.splits, rungs.front())))};
  }

  // Drops the kernels that would compute over twice as many rows, padding included, as the tightest.
  std::vector<int> kernels_that_fit() const {
    if (is_backward()) return space_.kernels;
    const auto rows = [&](int kernel) {
      return workgroups(kernel) * space_.all_kernels[kernel].rows_per_workgroup;
    };
    const int64_t least_rows = rows(std::ranges::min(space_.kernels, {}, rows));
    std::vector<int> kernels = space_.kernels;
    std::erase_if(kernels, [&](int kernel) { return rows(kernel) > 2 * least_rows; });
    return kernels;
  }

  void screen(const Candidate& candidate) {
    if (!trials_.contains(candidate)) trials_[candidate] = {candidate, {sampler_.time_us(candidate)}};
  }

  void resample(std::span<const Candidate> candidates) {
    if (sampler_.repeatable) return;
    for (const Candidate& candidate : candidates) {
      trials_.at(candidate).samples_us.push_back(sampler_.time_us(candidate));
    }
  }

  void sort_by_time(std::vector<Candidate>& candidates) const {
    std::ranges::sort(candidates, {}, [&](const Candidate& one) { return std::pair(time_us(one), one); });
  }

  std::vector<Candidate> by_time() const {
    std::vector<Candidate> candidates;
    candidates.reserve(trials_.size());
    for (const auto& [candidate, trial] : trials_) candidates.push_back(candidate);
    sort_by_time(candidates);
    return candidates;
  }

  // Goes up and then down the ladder. Times are bumpy where rounds fill unevenly, so one miss does not stop
  // it.
  void walk_splits(Candidate best, double until) {
    const std::vector<int> rungs = ladder(best);
    if (rungs.empty()) return;
    const int start = std::ranges::find(rungs, on_ladder(best).splits) - rungs.begin();
    for (int step : {1, -1}) {
      int misses = 0;
      for (int rung = start + step; rung >= 0 && rung < std::ssize(rungs) && misses < 2; rung += step) {
        if (!before(until)) return;
        const Candidate next{best.kernel, rungs[rung]};
        screen(next);
        misses = time_us(next) < time_us(best) ? 0 : misses + 1;
        if (misses == 0) best = next;
      }
    }
  }

  void walk_both_ladders(const Candidate& best, double until) {
    walk_splits(best, until);
    if (ladder(counterpart(best)).empty() || !before(until)) return;
    const Candidate other = on_ladder(counterpart(best));
    screen(other);
    const double reach = is_listed(other.splits) ? kListWithinReach : kGridWithinReach;
    if (time_us(other) < reach * time_us(by_time().front())) walk_splits(other, until);
  }

  std::vector<Candidate> halve() {
    std::vector<Candidate> survivors = by_time();
    for (int samples = 1; survivors.size() > kFinalists && before(kHalvingEnds); ++samples) {
      survivors.resize(std::clamp(survivors.size() / 2, kFinalists, kMostSurvivors));
      for (int round = 0; round < samples && before(kHalvingEnds); ++round) resample(survivors);
      sort_by_time(survivors);
    }
    return survivors;
  }

  Ranking hold_final(std::vector<Candidate> finalists) {
    finalists.resize(std::min(finalists.size(), kFinalists));
    const auto enter = [&](const Candidate& candidate) {
      screen(candidate);
      if (std::ranges::find(finalists, candidate) == finalists.end()) finalists.push_back(candidate);
    };
    const auto wins_elsewhere = [&](const Candidate& one) {
      return space_.winners_elsewhere.contains(one.kernel);
    };
    const std::vector<Candidate> all = by_time();
    if (const auto shared = std::ranges::find_if(all, wins_elsewhere); shared != all.end()) enter(*shared);
    const auto best_list = std::ranges::find_if(all, is_listed, &Candidate::splits);
    if (space_.shape.is_mixed() && best_list != all.end()) enter(*best_list);
    if (space_.incumbent) enter(*space_.incumbent);
    enter(space_.baseline());

    if (!sampler_.repeatable) {
      for (const Candidate& candidate : finalists) trials_.at(candidate).samples_us.clear();
    }
    // However short the time, an earlier winner is not unseated on a few noisy samples.
    const int least_samples = space_.incumbent ? kFinalSamples : kLeastFinalSamples;
    for (int round = 0; round < kFinalSamples && (round < least_samples || before(1)); ++round) {
      resample(finalists);
    }
    const auto cost_us = [&](const Candidate& one) {
      if (!space_.shape.is_mixed() || is_listed(one.splits) || is_backward()) return time_us(one);
      return time_us(one) * (one.splits == 1 ? kUnsplitOnMix : kGridOnMix);
    };
    const double tie_us = kTie * cost_us(std::ranges::min(finalists, {}, cost_us));
    const auto standing = [&](const Candidate& candidate) {
      if (cost_us(candidate) > tie_us) return 3;
      if (candidate == space_.incumbent) return 0;
      return wins_elsewhere(candidate) ? 1 : 2;
    };
    std::ranges::sort(finalists, {},
                      [&](const Candidate& one) { return std::tuple(standing(one), cost_us(one), one); });

    for (const Candidate& candidate : by_time()) enter(candidate);
    Ranking ranking;
    for (const Candidate& candidate : finalists) ranking.push_back(trials_.at(candidate));
    return ranking;
  }

  const SearchSpace& space_;
  const Sampler& sampler_;
  std::map<Candidate, Trial> trials_;
};

}  // namespace

double Trial::median_us() const { return quantile(samples_us, 0.5); }

double Trial::spread() const {
  return (quantile(samples_us, 0.75) - quantile(samples_us, 0.25)) / median_us();
}

Candidate SearchSpace::baseline() const {
  return {kernels.front(), default_splits_or_list(all_kernels[kernels.front()], shape, compute_units)};
}

Ranking search(const SearchSpace& space, const Sampler& sampler) {
  return Search(space, sampler).by_halving();
}

Ranking search_exhaustively(const SearchSpace& space, const Sampler& sampler) {
  const Sampler unhurried{sampler.time_us, [] { return 0.0; }, sampler.repeatable};
  return Search(space, unhurried).exhaustively();
}

bool can_be_timed(const Kernel& kernel, const Shape& shape, int splits) {
  if (is_listed(splits)) return kernel.takes_lists();
  if (kernel.problem.backward()) {
    BackwardSize size{shape, shape.is_mixed(), shape.is_mixed()};
    if (shape.is_mixed()) size.shape.seqlen_kv = static_cast<int>(shape.tokens_kv());
    // Only spilling depends on the compute units and the queries.
    return BackwardGeometry(kernel, 1, size, splits, kMaxBackwardScratchBytes, Spilling::kNever).splits() ==
           splits;
  }
  const LaunchGeometry geometry(kernel, shape, static_cast<int>(shape.tokens_q()), splits);
  return geometry.workspace_bytes() <= max_timed_workspace_bytes(kernel.problem);
}

std::vector<int> split_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  constexpr int kMostRounds = 8;
  if (kernel.problem.backward()) return backward_split_ladder(kernel, shape, compute_units);
  // A plan would not lay these over a grid.
  if (kernel.takes_lists() && is_ragged(kernel.rows_per_workgroup, shape, shape.batch, shape.tokens_q()))
    return {};
  const int64_t workgroups = workgroups_per_split(kernel, shape);
  const int64_t most = std::min<int64_t>(
      {kMaxSplits, most_parts(kernel, shape), int64_t{kMostRounds} * compute_units / workgroups});
  std::set<int> rungs = {least_splits(kernel, shape)};
  const auto add = [&](int64_t splits) {
    if (splits < least_splits(kernel, shape) || splits > most) return;
    const LaunchGeometry geometry(kernel, shape, static_cast<int>(shape.tokens_q()), splits);
    if (geometry.splits() < splits || !can_be_timed(kernel, shape, splits)) return;
    // A split that has no partial result to write has no work.
    KernelArgs args;
    geometry.bind(args, 0);
    if (splits <= args.partials_per_row) rungs.insert(splits);
  };
  add(default_splits(kernel, shape, compute_units));
  for (int splits = 2; splits <= kMaxSplits; splits *= 2) add(splits);
  for (int rounds : {1, 2, 3, 4, 6, kMostRounds}) add(int64_t{rounds} * compute_units / workgroups);
  if (kernel.problem.invariant()) {
    for (int each : {1, 2, 3, 4}) add(ceil_div(most_parts(kernel, shape), each));
    add(ceil_div(kernel.problem.keys_in_reach(shape.seqlen_kv), kGroupKeys));
  }
  return {rungs.begin(), rungs.end()};
}

std::vector<int> list_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  // On an even shape a list can save only a part of the last round.
  constexpr int kMostRounds = 16;
  const bool has_many_rounds =
      workgroups_per_split(kernel, shape) > int64_t{kMostRounds} * compute_units * kernel.workgroups_per_unit;
  if (!kernel.takes_lists() || (has_many_rounds && !shape.is_mixed())) return {};
  // A mix stands for other steps too, and one of those may have a sequence that must be split.
  std::vector<int> rungs;
  if (!shape.is_mixed()) rungs.push_back(kUnsplitList);
  for (int piece_keys : {16384, 4096, 1024}) {
    if (listed(piece_keys) == kDefaultList ||
        piece_keys / kThinPieceRatio / kShortStepRatio < kernel.problem.keys_in_reach(shape.seqlen_kv)) {
      rungs.push_back(listed(piece_keys));
    }
  }
  return rungs;
}

}  // namespace attune
