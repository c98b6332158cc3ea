// The search for one Shape's fastest kernel and split count. It times nothing itself: it says which
// candidates it wants, and is told their times. So stored rows resume it just as new ones advance it.
//
// Kernels. It begins with the baseline, the hints and the ranked kernels. Then it chooses those that the
// Surrogate gives the best chance of beating the leader, for being either promising or unknown. It ends when
// none has a chance, or when it has chosen its allowance.
//
// Splits. Kernels that fill the chip alike are a family, and do best with the same splits. A family that
// comes close walks its ladders once, and its kernels are then timed where it did best.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "core/shape.h"
#include "tuner/search/surrogate.h"
#include "tuner/search/trials.h"

namespace attune {

struct SearchSpace {
  std::span<const Kernel> all_kernels;
  std::vector<int> kernels;  // Those that may be tried. The first is the baseline's.
  size_t ranked = 1;         // So many of the first are tried in any case.
  Shape shape;
  int compute_units = 1;
  std::optional<Candidate> incumbent;  // The Shape's earlier winner. It keeps its place on a tie.
  std::vector<Candidate> hints;        // Tried before the others.

  // With the splits that an untuned plan would give it.
  Candidate baseline() const;
};

// A mix stands for other steps like it. A list's time does not depend on their order, and a grid's does: most
// of all if it has no splits to give to a long sequence. So on a mix their times count as this much longer.
double handicap(const Problem& problem, const Shape& shape, int splits);

// What the searches of a Problem's other Shapes have learnt.
struct Advice {
  std::map<int, double> times;  // For each kernel, the logarithm of its expected time over the best.
  std::set<int> leaders;
  std::function<bool(int kernel)> is_built;
};

class ShapeSearch {
 public:
  // An exhaustive search wants every candidate.
  ShapeSearch(SearchSpace space, const Likeness& likeness, bool exhaustive);

  const SearchSpace& space() const { return space_; }

  // `spread` is that of the samples, or 0.
  void learn(const Candidate& candidate, double over_baseline, double spread);
  // The kernel's times were those of other code.
  void forget(int kernel);
  // The kernel has failed.
  void exclude(int kernel);

  // The candidates to time next, the most pressing first. Their kernels may have yet to be compiled.
  const std::vector<Candidate>& wanted() const { return wanted_; }
  // Chooses kernels, until `at_once` of those that it has chosen await their first time.
  void choose(size_t at_once, const Advice& advice);
  // What this search alone expects of each kernel, as of the last `choose`. It is Advice::times for others.
  const std::map<int, double>& findings() const { return findings_; }
  // Of its allowance of kernels.
  double share_timed() const;

  std::optional<double> over_baseline(const Candidate& candidate) const;
  Candidate leader() const;
  // Those that may be the best, the fastest first, and those of `shared` kernels that may be as good.
  std::vector<Candidate> contenders(const std::set<int>& shared) const;

 private:
  using Family = std::tuple<int64_t, int, bool>;

  const Kernel& kernel_at(int index) const { return space_.all_kernels[index]; }
  Family family_of(int kernel) const;
  double cost(const Candidate& candidate) const;
  std::vector<Candidate> by_cost() const;
  double noise() const;
  size_t allowance() const;

  const std::vector<int>& ladder(int kernel, bool listed) const;
  std::optional<Candidate> on_ladder(const Candidate& candidate) const;

  void update_wanted();
  void want(const std::optional<Candidate>& candidate);
  void want_around(const Candidate& candidate, int rungs, const std::map<int, Candidate>& known);

  SearchSpace space_;
  const Likeness& likeness_;
  bool exhaustive_;
  std::vector<int> kernels_;  // Those of the space that suit the Shape.
  std::vector<int> chosen_;
  std::set<int> excluded_;
  std::map<Candidate, double> times_;  // Over the baseline's.
  std::vector<double> spreads_;
  std::vector<Candidate> wanted_;
  std::map<int, double> findings_;
  mutable std::map<std::pair<int, bool>, std::vector<int>> ladders_;
};

}  // namespace attune
