#pragma once

#include "templates/variant.h"

namespace attune::inline kernel_parts {

// Where decode's waves leave their rows' states in shared memory, to be folded. A row is its f32 channels,
// then its reference and sum, padded to 16 bytes, which also shift the next row to other banks.
struct WaveStates {
  explicit WaveStates(const Variant& variant)
      : stats_offset_bytes(variant.padded_head_dim_v() * static_cast<int>(sizeof(float))),
        row_bytes(stats_offset_bytes + 16),
        slice_bytes(variant.schedule.rows_per_wave * row_bytes),
        bytes(variant.schedule.divides_keys() ? variant.schedule.slices() * slice_bytes : 0) {}

  int stats_offset_bytes;
  int row_bytes;
  int slice_bytes;
  int bytes;
};

}  // namespace attune::inline kernel_parts
