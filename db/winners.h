// Winners are a query over rows, so they do not depend on the order in which files were merged.
//
// For one chip, Problem and Shape, the candidates are those that some run verified and none condemned. Each
// is scored by its time as a ratio to the baseline's in the same run, at the median over the runs that share
// that baseline, so a fast machine or a lucky run counts for nothing.
//
// Before the scores count, measurements come before estimates, then current code before stale code, and then
// the newest baseline before older ones.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/measurement.h"
#include "core/pack.h"
#include "core/timing_note.h"

namespace attune {

// What a winner is the winner of.
struct Contest {
  std::string arch;
  int compute_units = 0;
  std::string problem;
  std::string shape;

  auto operator<=>(const Contest&) const = default;
};

Contest contest_of(const Measurement& row);

struct Winner {
  Measurement row;         // The newest that verified it.
  double baseline_us = 0;  // In that run.
  bool stale = false;      // Its Schedule now gives other code. Only find_winners's `is_stale` can tell.
  // The furthest that any of the runs went with which it was compared.
  Search search = Search::kCutShort;
};

struct Standings {
  std::vector<Winner> winners;
  std::map<std::string, int> skipped;  // How many verified rows could not win, by reason.
};

using WhySkipped = std::function<std::optional<std::string>(const Measurement&)>;
using IsStale = std::function<bool(const Measurement&)>;

// Why this version of attune cannot read the row's chip, Problem, Shape or contract, or nothing if it can.
std::optional<std::string> why_unreadable(const Measurement& row);

// `rows` are a Database's decisive_rows. `why_skipped` is asked about the verified ones that are readable,
// and `is_stale` about those that are not skipped.
Standings find_winners(std::span<const Measurement> rows, const WhySkipped& why_skipped = nullptr,
                       const IsStale& is_stale = nullptr);

// A pack of the winners, with no default kernels yet. The stale ones are marked as carried over.
Pack pack_winners(std::span<const Winner> winners,
                  const std::function<const Kernel&(const Measurement&)>& kernel_of);

}  // namespace attune
