// One immutable row of a tuning database.
//
// The architecture, Problem, Shape and Schedule are held by name, so that a row from another version of
// attune survives a merge. They are parsed, or skipped with a reason, where they are used.
#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>

#include "core/fields.h"

namespace attune {

// A measurement outranks an estimate.
enum class Source { kEstimated, kMeasured };

constexpr std::array<std::string_view, 2> enum_names(Source) { return {"estimated", "measured"}; }

enum class Status {
  kChecked,   // The code passed the small edge cases. The row has no Shape.
  kTimed,     // A candidate's time on a Shape.
  kVerified,  // The run's choice for the Shape, which also passed at full size. Only these can win.
  kWrong,
  kFault,
  kHang,
  kUncompiled,  // The compiler failed, the kernel spills registers, or the driver would not load it.
  kDiffers,     // It is accurate, but its bits are not those of its invariant contract.
};

constexpr std::array<std::string_view, 8> enum_names(Status) {
  return {"checked", "timed", "verified", "wrong", "fault", "hang", "uncompiled", "differs"};
}

constexpr bool has_time(Status status) { return status == Status::kTimed || status == Status::kVerified; }
constexpr bool is_failure(Status status) { return status >= Status::kWrong; }
// The code itself is at fault, so it may never win, on any Shape or chip.
constexpr bool condemns(Status status) { return is_failure(status) && status != Status::kUncompiled; }

// One process on one device. Times are comparable only within it.
struct Run {
  std::string id;  // The UTC time at its start and a random part, so ids sort by age.
  std::string arch;
  int compute_units = 0;
  std::string model;
  std::string driver;
  std::string compiler;
  Source source = Source::kEstimated;

  auto operator<=>(const Run&) const = default;
};

std::string new_run_id();

struct Measurement {
  Run run;
  std::string problem;
  std::string shape;
  std::string schedule;
  std::string code_digest;
  int splits = 0;  // Negative for a work list: see core/work_list.h.
  Status status = Status::kChecked;
  bool baseline = false;  // The default Schedule and splits. Runs are compared through it.
  int samples = 0;
  double median_us = 0;
  double spread = 0;  // The samples' interquartile range, as a fraction of the median.
  double error = 0;   // Relative to the float64 reference.
  std::string detail;
  std::string contract;  // The kernel's invariant contract, or empty.

  auto operator<=>(const Measurement&) const = default;
};

// Calls `visit(name, value)` for each column, in the order of the text form.
template <class Row>
void for_each_column(Row& row, const auto& visit) {
  visit("arch", row.run.arch);
  visit("compute_units", row.run.compute_units);
  visit("problem", row.problem);
  visit("shape", row.shape);
  visit("run", row.run.id);
  visit("schedule", row.schedule);
  visit("splits", row.splits);
  visit("status", row.status);
  visit("source", row.run.source);
  visit("median_us", row.median_us);
  visit("spread", row.spread);
  visit("samples", row.samples);
  visit("baseline", row.baseline);
  visit("error", row.error);
  visit("code_digest", row.code_digest);
  visit("model", row.run.model);
  visit("driver", row.run.driver);
  visit("compiler", row.run.compiler);
  visit("contract", row.contract);
  visit("detail", row.detail);
}

// Throws InputError if the row contradicts itself.
void validate(const Measurement& row);

}  // namespace attune
