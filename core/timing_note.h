// How a row's time was taken. A timed or verified Measurement holds it as its `detail`.
#pragma once

#include <cstdint>
#include <string>

#include "core/measurement.h"

namespace attune {

// How far the search for a Shape went. A row from before searches said so counts as cut short.
enum class Search { kCutShort, kFinished, kExhaustive };

constexpr std::array<std::string_view, 3> enum_names(Search) {
  return {"cut-short", "finished", "exhaustive"};
}

// What the driver says of a GPU. Whatever it does not say is 0 or empty.
struct Conditions {
  int clock_mhz = 0;
  int memory_clock_mhz = 0;
  std::string partition;  // "SPX/NPS1" on AMD; "whole" or "MIG" on NVIDIA.

  bool operator==(const Conditions&) const = default;
};

struct TimingNote : Conditions {
  // The time over that of the Shape's baseline, which was timed in turns with it. Unlike a time, this
  // carries over to another process or clock. 0 if it is unknown.
  double over_baseline = 0;
  uint32_t baseline_id = 0;           // Of that baseline's code and splits.
  double seconds = 0;                 // That the search had taken, over all its runs.
  Search search = Search::kCutShort;  // In a verified row.

  bool operator==(const TimingNote&) const = default;
};

// "over_baseline=0.931000,baseline_id=2271560481,seconds=12.500000,clock_mhz=1980"
std::string to_string(const TimingNote& note);
// A row with no time, or with a detail that this attune cannot read, gives a note that says nothing.
TimingNote timing_note(const Measurement& row);

}  // namespace attune
