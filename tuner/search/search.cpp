#include "tuner/search/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "runtime/selection.h"
#include "tuner/search/knobs.h"
#include "tuner/search/ladders.h"

namespace attune {
namespace {

constexpr double kGridOnMix = 1.03, kUnsplitOnMix = 1.15;

// A family further behind than this is not saved by its split count. A list's default is always near its
// best.
constexpr double kGridWithinReach = 1.3, kListWithinReach = 1.12;
constexpr double kClose = 1.05;
constexpr int kRungsAround = 2;    // Times are bumpy where rounds fill unevenly, so one miss ends no walk.
constexpr size_t kOwnWalkers = 3;  // So many of the best kernels do not trust their family's walk.

constexpr double kAllowedShare = 1.0 / 6;
constexpr size_t kLeastAllowance = 8;
// A kernel has a chance if it would win with so many standard deviations in its favour. One that is compiled
// already is cheaper to try.
constexpr double kOptimism = 1.5, kOptimismIfBuilt = 2;
constexpr double kWorthFinding = 0.004;
// Just how slow a slow kernel is says nothing about fast ones. One that failed counts as rather slow.
constexpr double kSlowest = 0.35, kFailed = 0.12;
constexpr double kLeastNoise = 0.004;

constexpr size_t kMostContenders = 8;

}  // namespace

Candidate SearchSpace::baseline() const {
  const Kernel& kernel = all_kernels[kernels.front()];
  const Pack untuned{.kernels = {kernel}, .defaults = {0}};
  const std::optional<Selection> selection =
      select(untuned, kernel.arch, compute_units, kernel.problem, shape);
  // No plan takes a kernel of another contract, such as an earlier release's job may hold.
  return {kernels.front(),
          selection ? selection->splits : default_splits_or_list(kernel, shape, compute_units)};
}

double handicap(const Problem& problem, const Shape& shape, int splits) {
  if (!shape.is_mixed() || is_listed(splits) || problem.backward()) return 1;
  return splits == 1 ? kUnsplitOnMix : kGridOnMix;
}

ShapeSearch::ShapeSearch(SearchSpace space, const Likeness& likeness, bool exhaustive)
    : space_(std::move(space)), likeness_(likeness), exhaustive_(exhaustive), kernels_(space_.kernels) {
  // Dropped are the kernels that would compute over twice as many rows, padding included, as the tightest.
  const auto rows = [&](int kernel) {
    const Kernel& own = kernel_at(kernel);
    return own.problem.backward() ? 0 : workgroups_per_split(own, space_.shape) * own.rows_per_workgroup;
  };
  const int64_t most_rows = 2 * rows(std::ranges::min(kernels_, {}, rows));
  std::erase_if(kernels_, [&](int kernel) { return rows(kernel) > most_rows; });
  const size_t at_first = exhaustive ? space_.kernels.size() : space_.ranked;
  std::ranges::copy_if(std::span(space_.kernels).first(at_first), std::back_inserter(chosen_),
                       [&](int kernel) { return rows(kernel) <= most_rows; });
  times_[space_.baseline()] = 1;
  update_wanted();
}

void ShapeSearch::learn(const Candidate& candidate, double over_baseline, double spread) {
  if (excluded_.contains(candidate.kernel)) return;
  times_.emplace(candidate, over_baseline);
  if (spread > 0) spreads_.push_back(spread);
}

void ShapeSearch::forget(int kernel) {
  std::erase_if(times_, [&](const auto& time) { return time.first.kernel == kernel; });
  times_[space_.baseline()] = 1;
  update_wanted();
}

void ShapeSearch::exclude(int kernel) {
  excluded_.insert(kernel);
  forget(kernel);
}

std::optional<double> ShapeSearch::over_baseline(const Candidate& candidate) const {
  const auto found = times_.find(candidate);
  return found == times_.end() ? std::nullopt : std::optional(found->second);
}

ShapeSearch::Family ShapeSearch::family_of(int kernel) const {
  const Kernel& own = kernel_at(kernel);
  return {unsplit_workgroups(own, space_.shape), own.workgroups_per_unit, own.resident_workgroups > 0};
}

double ShapeSearch::cost(const Candidate& candidate) const {
  return times_.at(candidate) * handicap(kernel_at(candidate.kernel).problem, space_.shape, candidate.splits);
}

std::vector<Candidate> ShapeSearch::by_cost() const {
  std::multimap<double, Candidate> sorted;
  for (const auto& [candidate, time] : times_) sorted.emplace(cost(candidate), candidate);
  const auto candidates = std::views::values(sorted);
  return {candidates.begin(), candidates.end()};
}

Candidate ShapeSearch::leader() const {
  return std::ranges::min(std::views::keys(times_), {}, [&](const Candidate& one) { return cost(one); });
}

// The spread of a few samples is about the error of their median, with the baseline's added.
double ShapeSearch::noise() const {
  const double sum = std::accumulate(spreads_.begin(), spreads_.end(), 0.0);
  return std::hypot(kLeastNoise, spreads_.empty() ? 0 : sum / static_cast<double>(spreads_.size()));
}

size_t ShapeSearch::allowance() const {
  if (exhaustive_) return kernels_.size();
  return std::max(static_cast<size_t>(kAllowedShare * static_cast<double>(space_.kernels.size())),
                  kLeastAllowance);
}

double ShapeSearch::share_timed() const {
  std::set<int> timed;
  for (const auto& [candidate, time] : times_) timed.insert(candidate.kernel);
  return std::min(1.0, static_cast<double>(timed.size()) / static_cast<double>(allowance()));
}

const std::vector<int>& ShapeSearch::ladder(int kernel, bool listed) const {
  const auto [place, is_new] = ladders_.try_emplace({kernel, listed});
  const Kernel& own = kernel_at(kernel);
  const auto ranked = std::span(space_.kernels).first(space_.ranked);
  if (is_new && (std::ranges::count(ranked, kernel) > 0 || !is_twin_with(own, listed ? kDefaultList : 1)))
    place->second = (listed ? list_ladder : split_ladder)(own, space_.shape, space_.compute_units);
  return place->second;
}

// The nearest rung below, if the kernel has a ladder of that kind.
std::optional<Candidate> ShapeSearch::on_ladder(const Candidate& candidate) const {
  const std::vector<int>& rungs = ladder(candidate.kernel, is_listed(candidate.splits));
  if (rungs.empty()) return std::nullopt;
  const auto above = std::ranges::upper_bound(rungs, std::max(candidate.splits, rungs.front()));
  return Candidate{candidate.kernel, *std::prev(above)};
}

void ShapeSearch::want(const std::optional<Candidate>& candidate) {
  if (!candidate || times_.contains(*candidate) || excluded_.contains(candidate->kernel)) return;
  if (exhaustive_ || std::ranges::count(wanted_, *candidate) == 0) wanted_.push_back(*candidate);
}

// Leaves out the splits that are `known`.
void ShapeSearch::want_around(const Candidate& candidate, int rungs, const std::map<int, Candidate>& known) {
  const std::vector<int>& all = ladder(candidate.kernel, is_listed(candidate.splits));
  const auto middle = std::ranges::lower_bound(all, candidate.splits) - all.begin();
  for (auto rung = std::max<int64_t>(middle - rungs, 0); rung <= middle + rungs && rung < std::ssize(all);
       ++rung) {
    if (!known.contains(all[rung])) want(Candidate{candidate.kernel, all[rung]});
  }
}

void ShapeSearch::update_wanted() {
  wanted_.clear();
  if (exhaustive_) {
    for (int kernel : chosen_) {
      for (bool listed : {false, true}) {
        for (int splits : ladder(kernel, listed)) want(Candidate{kernel, splits});
      }
    }
    return;
  }
  want(space_.incumbent);
  for (const Candidate& hint : space_.hints) want(on_ladder(hint));

  // Each family's best candidate: at each of its splits, and on each of its two ladders.
  const std::vector<Candidate> sorted = by_cost();
  std::map<Family, std::map<int, Candidate>> at_splits;
  std::map<std::pair<Family, bool>, Candidate> on_ladders;
  std::map<int, Candidate> of_kernels;
  std::vector<Candidate> walkers;
  for (const Candidate& candidate : sorted) {
    at_splits[family_of(candidate.kernel)].emplace(candidate.splits, candidate);
    on_ladders.emplace(std::pair(family_of(candidate.kernel), is_listed(candidate.splits)), candidate);
    if (of_kernels.emplace(candidate.kernel, candidate).second && walkers.size() < kOwnWalkers)
      walkers.push_back(candidate);
  }
  const Candidate best = sorted.front();
  const auto is_within = [&](double reach, const Candidate& one) { return cost(one) <= reach * cost(best); };
  // Where a kernel starts on a ladder that its family has not been on.
  const auto usual = [&](int kernel, bool listed) {
    if (listed) return on_ladder({kernel, is_listed(best.splits) ? best.splits : kDefaultList});
    return on_ladder({kernel, default_splits(kernel_at(kernel), space_.shape, space_.compute_units)});
  };

  for (const auto& [key, first] : on_ladders) {
    const auto& [family, listed] = key;
    if (is_within(listed ? kListWithinReach : kGridWithinReach, first))
      want_around(first, kRungsAround, at_splits[family]);
    if (on_ladders.contains({family, !listed}) || !is_within(kGridWithinReach, first)) continue;
    const auto able = std::ranges::find_if(sorted, [&](const Candidate& one) {
      return family_of(one.kernel) == family && !ladder(one.kernel, !listed).empty();
    });
    if (able != sorted.end()) want(usual(able->kernel, !listed));
  }
  for (const Candidate& walker : walkers) want_around(walker, 1, {});
  // A kernel follows its family to better splits, if it would come close there.
  for (const auto& [kernel, own] : of_kernels) {
    const Family family = family_of(kernel);
    const double behind_family = cost(own) / cost(at_splits[family].at(own.splits));
    for (bool listed : {false, true}) {
      const auto first = on_ladders.find({family, listed});
      if (first != on_ladders.end() && cost(first->second) < cost(own) &&
          is_within(kClose / behind_family, first->second))
        want(on_ladder({kernel, first->second.splits}));
    }
  }

  for (int kernel : chosen_) {
    if (of_kernels.contains(kernel)) continue;
    std::optional<Candidate> known;
    for (bool listed : {false, true}) {
      const auto first = on_ladders.find({family_of(kernel), listed});
      if (first != on_ladders.end() && !ladder(kernel, listed).empty() &&
          (!known || cost(first->second) < cost(*known)))
        known = first->second;
    }
    if (known) {
      want(on_ladder({kernel, known->splits}));
      continue;
    }
    want(usual(kernel, /*listed=*/false));
    if (is_listed(best.splits) || ladder(kernel, /*listed=*/false).empty())
      want(usual(kernel, /*listed=*/true));
    // As many workgroups as the leader has.
    const int64_t splits = best.splits * std::get<0>(family_of(best.kernel)) / std::get<0>(family_of(kernel));
    if (splits > 0) want(on_ladder({kernel, static_cast<int>(std::min<int64_t>(splits, kMaxSplits))}));
  }
}

void ShapeSearch::choose(size_t at_once, const Advice& advice) {
  if (exhaustive_) return update_wanted();
  const std::vector<Candidate> sorted = by_cost();
  std::map<int, double> known;  // Each kernel's best.
  std::map<bool, double> of_ladders;
  for (const Candidate& candidate : sorted) {
    const double time = std::min(std::log(cost(candidate) / cost(sorted.front())), kSlowest);
    known.emplace(candidate.kernel, time);
    of_ladders.emplace(is_listed(candidate.splits), time);
  }
  size_t tried = known.size(), waiting = 0;
  for (int kernel : excluded_) known[kernel] = kFailed;
  // A twin of other kernels is worth its own time only on a ladder that comes close.
  const auto is_on_close_ladder = [&](int kernel) {
    return std::ranges::any_of(of_ladders, [&](const auto& of_ladder) {
      return of_ladder.second < std::log(kTie * kTie) && !ladder(kernel, of_ladder.first).empty();
    });
  };

  Surrogate surrogate(likeness_, kernels_, noise());
  std::vector<double> times, prior(kernels_.size());
  std::vector<size_t> open;
  for (size_t place = 0; place < kernels_.size(); ++place) {
    const int kernel = kernels_[place];
    if (const auto found = advice.times.find(kernel); found != advice.times.end())
      prior[place] = found->second;
    if (!known.contains(kernel)) continue;
    surrogate.add(place);
    times.push_back(known.at(kernel));
  }
  const std::vector<double> alone = surrogate.expected(std::vector<double>(kernels_.size()), times);
  const std::vector<double> expected = surrogate.expected(prior, times);
  double best = 0;
  for (size_t place = 0; place < kernels_.size(); ++place) {
    const int kernel = kernels_[place];
    findings_[kernel] = alone[place];
    if (kernel == sorted.front().kernel) best = expected[place];
    if (known.contains(kernel)) continue;
    if (std::ranges::count(chosen_, kernel) > 0) {
      surrogate.add(place);
      ++waiting;
    } else if (is_on_close_ladder(kernel)) {
      open.push_back(place);
    }
  }

  // Another Shape's leader need only tie, since it would then save the pack a kernel.
  const auto chance = [&](size_t place) {
    const int kernel = kernels_[place];
    const double optimism = advice.is_built(kernel) ? kOptimismIfBuilt : kOptimism;
    return best - (expected[place] - optimism * surrogate.deviation(place)) +
           (advice.leaders.contains(kernel) ? std::log(kTie) : -kWorthFinding);
  };
  for (; waiting < at_once; ++waiting) {
    if (tried + waiting >= allowance())
      std::erase_if(open, [&](size_t place) { return !advice.leaders.contains(kernels_[place]); });
    const auto next = std::ranges::max_element(open, {}, chance);
    if (next == open.end() || chance(*next) < 0) break;
    chosen_.push_back(kernels_[*next]);
    surrogate.add(*next);
    open.erase(next);
  }
  update_wanted();
}

std::vector<Candidate> ShapeSearch::contenders(const std::set<int>& shared) const {
  const std::vector<Candidate> sorted = by_cost();
  const double most_cost = cost(sorted.front()) * kTie * (1 + (spreads_.empty() ? 0 : 3 * noise()));
  std::vector<Candidate> contenders;
  std::set<int> kernels;
  for (const Candidate& candidate : sorted) {
    if (cost(candidate) > most_cost) break;
    const bool is_first_of_kernel = kernels.insert(candidate.kernel).second;
    if (contenders.size() < kMostContenders || (is_first_of_kernel && shared.contains(candidate.kernel)))
      contenders.push_back(candidate);
  }
  return contenders;
}

}  // namespace attune
