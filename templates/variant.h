#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "core/arch.h"
#include "core/problem.h"
#include "core/shape.h"
#include "templates/schedule.h"

namespace attune {

struct Variant {
  Arch arch = Arch::kGfx942;
  Problem problem;
  Schedule schedule;

  auto operator<=>(const Variant&) const = default;
};

// Why no template can build the Problem, or nothing if they can.
std::optional<std::string> why_unsupported(const Problem& problem);

// Why the variant cannot be built, or nothing if it can.
std::optional<std::string> why_illegal(const Variant& variant);

// The legal schedules that are worth tuning, most promising first. The first is the template's default.
// Throws InputError if the Problem is unsupported.
std::vector<Schedule> candidate_schedules(Arch arch, const Problem& problem, Template kind);

// The templates that are worth tuning for a Shape, most promising first.
std::vector<Template> templates_for(const Shape& shape);

}  // namespace attune
