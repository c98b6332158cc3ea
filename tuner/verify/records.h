// Keys as the records of core/kv_record.h.
//
// A group's scale follows from the key's number. It has four significant bits at most, so that its product
// with an fp8 value is exact in bf16, and the reference need not know where a kernel rounds.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/problem.h"

namespace attune {

struct EncodedRecord {
  std::vector<std::byte> row;
  std::vector<std::byte> scales;  // Empty unless they follow the page.
};

// `dialect` is the type of its fp8.
EncodedRecord encode_record(KvRecord record, DataType dialect, int key, std::span<const float> channels);
// Leaves the values that the record holds.
void round_to_record(KvRecord record, DataType dialect, int key, std::span<float> channels);

}  // namespace attune
