// Reads rows that are cache records (core/kv_record.h) as bf16. Eight lanes share a row, a chunk each at a
// time, so that each load is all fp8 or all tail.
#pragma once

#include "core/kv_record.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

inline constexpr int kRecordLanes = 8, kRecordColumnsAtOnce = kRecordLanes * kChunkElements;

// A lane's share of a row's first `columns`: a chunk from each kRecordColumnsAtOnce, and then all the scales.
Values load_record(const RecordLayout& layout, int columns, Value row, Value scales);
int record_registers(const RecordLayout& layout, int columns);

// From those to the lane's chunks. On a chip whose fp8 is FNUZ, `is_ocp` says that this row's is not.
Values widen_record(const RecordLayout& layout, std::span<const Value> loaded, std::optional<Value> is_ocp);

}  // namespace attune::inline kernel_parts
