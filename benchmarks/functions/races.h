// What bench-functions times.
#pragma once

#include <string>
#include <vector>

#include "tuner/measure/bench.h"

namespace attune {

struct Entrant {
  std::string name;
  Problem problem;
  BenchValues values;
  double pair_share = 1;  // Of the pairs that the built-in masks leave, those that it computes.
};

// The entrants are timed in turns, and set against the first.
struct Race {
  std::string name;
  Shape shape;
  std::vector<Entrant> entrants;
};

std::vector<Race> races(Arch arch);

}  // namespace attune
