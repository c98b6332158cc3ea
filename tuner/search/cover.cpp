#include "tuner/search/cover.h"

#include <algorithm>
#include <map>

namespace attune {

std::vector<Candidate> choose_as_set(std::span<const std::vector<Candidate>> options, std::set<int> held) {
  const auto is_held = [&](const Candidate& candidate) { return held.contains(candidate.kernel); };
  while (true) {
    // The Shapes that a kernel serves, and then how high it stands among their options.
    std::map<int, std::pair<int, int>> merits;
    for (const std::vector<Candidate>& own : options) {
      if (std::ranges::any_of(own, is_held)) continue;
      for (std::set<int> seen; const Candidate& candidate : own) {
        if (!seen.insert(candidate.kernel).second) continue;
        ++merits[candidate.kernel].first;
        merits[candidate.kernel].second -= static_cast<int>(seen.size());
      }
    }
    if (merits.empty()) break;
    held.insert(std::ranges::max_element(merits, {}, [](const auto& merit) { return merit.second; })->first);
  }
  std::vector<Candidate> chosen;
  for (const std::vector<Candidate>& own : options) chosen.push_back(*std::ranges::find_if(own, is_held));
  return chosen;
}

}  // namespace attune
