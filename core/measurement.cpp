#include "core/measurement.h"

#include <cmath>
#include <cstdio>
#include <ctime>
#include <random>

#include "core/work_list.h"

namespace attune {

std::string new_run_id() {
  std::timespec now;
  std::timespec_get(&now, TIME_UTC);
  std::tm utc;
  gmtime_r(&now.tv_sec, &utc);
  std::array<char, 64> id;
  const size_t length = std::strftime(id.data(), id.size(), "%Y-%m-%dT%H:%M:%S", &utc);
  std::snprintf(&id[length], id.size() - length, ".%03ldZ-%08x", now.tv_nsec / 1'000'000,
                std::random_device()());
  return id.data();
}

void validate(const Measurement& row) {
  const auto require = [](bool holds, const char* cause) {
    if (!holds) throw InputError(cause);
  };
  require(row.run.compute_units > 0, "compute_units must be positive");
  require(row.splits == 0 || is_valid_splits(row.splits), "splits is out of range");
  require(row.samples >= 0, "samples is negative");
  require(std::isfinite(row.median_us) && row.median_us >= 0, "median_us is not a time");
  require(std::isfinite(row.spread) && row.spread >= 0, "spread is out of range");
  require(row.error >= 0, "error is out of range");
  require(!has_time(row.status) || (row.median_us > 0 && row.splits != 0 && row.samples > 0),
          "a timed row lacks its time, splits or samples");
}

}  // namespace attune
