// The report's inline SVG.
#pragma once

#include <span>

#include "db/winners.h"
#include "tuner/report/findings.h"
#include "tuner/report/html.h"

namespace attune {

// The winners of one chip: operations for each byte against operations for each second, under the chip's
// limits if its model is known. The points are labelled with their numbers, from 1.
Html roofline(std::span<const Winner> winners);

// There is at least one step.
Html gain_chart(std::span<const GainStep> steps);

Html bar(double share);

// The candidates for one Shape, each at its time over the winner's, on a log scale from 1 to
// kSpreadRange.
inline constexpr int kSpreadRange = 8;
Html spread_strip(const Winner& winner, std::span<const double> times_us);

}  // namespace attune
