// What the stored times say about a search: how soon it gained, and by which knobs.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "db/winners.h"

namespace attune {

struct Timed {
  std::string schedule;
  double over_baseline = 1;
  double seconds = 0;  // Into the search. 0 if the row does not say.
  bool is_baseline = false, is_winner = false;
};

// Of one Shape.
using Times = std::vector<Timed>;

// Takes a timed row of the winner's contest, if it is of the winner's run, or was timed against its baseline.
void add_if_comparable(const Winner& winner, const Measurement& row, Times& times);

struct GainStep {
  double seconds;
  double gain;  // Of the best so far over the baselines, as a geometric mean.
};

// In order of time. It is empty if no row says when it was timed.
std::vector<GainStep> gain_steps(std::span<const Times> shapes);

// The best time with the knob as it is in the baseline, over the winner's.
struct KnobWorth {
  std::string key;
  double mean = 1, most = 1;        // Over the Shapes.
  std::map<std::string, int> wins;  // For each value, the Shapes on which the winner has it.
};

// The greatest first.
std::vector<KnobWorth> knob_worths(std::span<const Times> shapes);

}  // namespace attune
