// The report's inline SVG.
#pragma once

#include <span>

#include "db/winners.h"
#include "tuner/report/html.h"

namespace attune {

// The winners of one chip: operations for each byte against operations for each second, under the chip's
// limits if its model is known.
Html roofline(std::span<const Winner> winners);

// A run's candidates for one Shape, each at its time over the winner's, on a log scale from 1 to
// kSpreadRange.
inline constexpr int kSpreadRange = 8;
Html spread_strip(const Winner& winner, std::span<const double> times_us);

}  // namespace attune
