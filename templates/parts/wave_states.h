#pragma once

#include "templates/variant.h"

namespace attune {

// Where decode's waves leave their rows' states in shared memory, to be folded. A row is its f32 channels,
// then its reference and sum, in 16 bytes that also move each row to other banks.
struct WaveStates {
  WaveStates(const Problem& problem, const Schedule& schedule)
      : stats_offset_bytes(problem.head_dim_v * static_cast<int>(sizeof(float))),
        row_bytes(stats_offset_bytes + 16),
        wave_bytes(schedule.rows_per_wave * row_bytes),
        bytes(schedule.kind == Template::kDecode ? schedule.waves * wave_bytes : 0) {}

  int stats_offset_bytes;
  int row_bytes;
  int wave_bytes;
  int bytes;
};

}  // namespace attune
