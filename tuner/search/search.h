// The search for one Shape's fastest kernel and split count. It knows devices only through a Sampler.
//
// It screens every kernel once, at the split count that suits the leader, and walks the split counts or the
// work lists of those that come close; the best gets both. Successive halving then gives the better half more
// samples until three are left. Those, the baseline and the incumbent are timed afresh, in turns, so that
// neither luck nor drift picks the winner.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "core/launch_geometry.h"
#include "core/shape.h"
#include "core/work_list.h"

namespace attune {

// No forward candidate is timed with more.
inline uint64_t max_timed_workspace_bytes(const Problem& problem) {
  return problem.invariant() ? kMaxInvariantWorkspaceBytes : uint64_t{256} << 20;
}

struct Candidate {
  int kernel = 0;
  int splits = 1;

  auto operator<=>(const Candidate&) const = default;
};

struct Trial {
  Candidate candidate;
  std::vector<double> samples_us;

  double median_us() const;
  double spread() const;  // The interquartile range, as a fraction of the median.
};

struct SearchSpace {
  std::span<const Kernel> all_kernels;
  std::vector<int> kernels;  // Those that may be tried. The first is the baseline's.
  Shape shape;
  int compute_units = 1;
  std::optional<Candidate> incumbent;  // The Shape's earlier winner. It keeps its place on a tie.
  std::vector<Candidate> hints;        // Tried before the others.
  std::set<int> winners_elsewhere;     // Kernels that win a tie next, which keeps packs small.

  Candidate baseline() const;
};

struct Sampler {
  std::function<double(Candidate)> time_us;
  std::function<double()> spent;  // The fraction of the budget that has gone.
  bool repeatable = false;        // A second sample would equal the first.
};

// Trials in order of preference: the finalists, and then the rest.
using Ranking = std::vector<Trial>;

// The baseline and the incumbent are timed even if the budget has gone. With no budget, nothing else is.
Ranking search(const SearchSpace& space, const Sampler& sampler);

// Gives every kernel and split count as many samples as a finalist.
Ranking search_exhaustively(const SearchSpace& space, const Sampler& sampler);

// Whether its workspace is within max_timed_workspace_bytes, or in the backward pass whether a call would
// use so many splits.
bool can_be_timed(const Kernel& kernel, const Shape& shape, int splits);

// The split counts that are worth timing, in ascending order: those that just fill whole rounds of the chip,
// powers of two, and with invariant numerics those that share out the segments or groups evenly. In
// the backward pass they are divisors of a KV head's query heads.
std::vector<int> split_ladder(const Kernel& kernel, const Shape& shape, int compute_units);
// The same for work lists, from the longest pieces to the shortest. One of the two has a rung.
std::vector<int> list_ladder(const Kernel& kernel, const Shape& shape, int compute_units);

}  // namespace attune
