#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

namespace attune {

// Sums up a column of a benchmark's table in one line, or in none if it is empty.
inline void print_ratios(const char* what, const std::vector<double>& ratios) {
  if (ratios.empty()) return;
  double log_sum = 0;
  for (double ratio : ratios) log_sum += std::log(ratio);
  std::printf("%s (%zu rows): geometric mean %.3f, least %.3f, most %.3f\n", what, ratios.size(),
              std::exp(log_sum / static_cast<double>(ratios.size())), std::ranges::min(ratios),
              std::ranges::max(ratios));
}

}  // namespace attune
