#pragma once

#include "templates/attention/coordinates.h"
#include "templates/attention/spec.h"
#include "templates/attention/work.h"
#include "templates/tile/plan.h"

namespace attune::inline kernel_parts {

// What one wave computes of a work item, and how its lanes hold it.
struct WavePart {
  WavePart(const Variant& variant, Value wave, Value first_row)
      : layout(sum_layout(variant.arch, variant.schedule.matrix_rows)),
        output_layout(ordered_layout(target_spec(variant))),
        lane_rows(variant.schedule.rows_per_wave / layout.rows_at_once),
        scores{layout, variant.schedule.rows_per_wave, variant.schedule.keys_per_wave()},
        wave(wave),
        slice(variant.schedule.channel_parts == 1 ? wave : wave % variant.schedule.slices()),
        first_row(first_row),
        first_key(wave % variant.schedule.key_parts() * variant.schedule.keys_per_wave()),
        first_channel(wave / variant.schedule.slices() *
                      (variant.schedule.channel_parts == 1 ? 0 : variant.channels_per_wave())),
        first_depth(variant.depth_parts() == 1
                        ? wave.builder().i32(0)
                        : min(wave, variant.depth_parts() - 1) * variant.depth_per_wave()) {}

  Row row(const WorkItem& work, Value lane, int lane_row) const {
    return work.row(first_row + layout.row(lane, lane_row));
  }

  MatrixLayout layout;
  MatrixLayout output_layout;  // Of the channels in a RowState.
  int lane_rows;
  Coordinates scores;
  Value wave;           // Among those that compute.
  Value slice;          // See Schedule::slices.
  Value first_row;      // In the tile.
  Value first_key;      // In each block.
  Value first_channel;  // Of V and O.
  Value first_depth;    // The first channel of Q and K.
};

}  // namespace attune::inline kernel_parts
