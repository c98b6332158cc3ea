#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "core/arch.h"
#include "core/integer.h"
#include "core/problem.h"
#include "core/shape.h"
#include "templates/schedule/schedule.h"

namespace attune {

struct Variant {
  Arch arch{};
  Problem problem;
  Schedule schedule;

  // Whether Hopper multiplies by wgmma, and not by mma.sync.
  bool uses_wgmma() const { return schedule.matrix_rows == 64; }
  // The type of the matrix instructions. On fp8, wgmma keeps only 13 bits of its sums, which misses the
  // accuracy bounds for large scores. So for wgmma the operands are widened to fp16.
  DataType product_dtype() const {
    return is_fp8(problem.dtype) && uses_wgmma() ? DataType::kFp16 : problem.dtype;
  }

  DataType weights_dtype() const { return schedule.fp8_weights ? problem.dtype : product_dtype(); }

  // The head sizes that the products work on. Q is padded with zeros, and O's extra channels are dropped.
  int padded_head_dim() const { return round_up(problem.head_dim, 32); }
  int padded_head_dim_v() const {
    const int parts = schedule.channel_parts;
    return parts == 1 ? round_up(problem.head_dim_v, 32)
                      : std::bit_ceil<unsigned>(std::max(problem.head_dim_v, 32 * parts));
  }
  int channels_per_wave() const { return padded_head_dim_v() / schedule.channel_parts; }

  // The channels of Q and K that a wave multiplies. Shares are multiples of 64, so the last waves
  // may be left without one.
  int depth_per_wave() const {
    return schedule.shares_scores ? round_up(ceil_div(padded_head_dim(), schedule.waves), 64)
                                  : padded_head_dim();
  }
  int depth_parts() const { return padded_head_dim() / depth_per_wave(); }

  auto operator<=>(const Variant&) const = default;
};

// Why the variant cannot be built, or nothing if it can.
std::optional<std::string> why_illegal(const Variant& variant);

// The few legal schedules with which a search begins, most promising first. The first is the template's
// default. Throws InputError if the Problem is unsupported.
std::vector<Schedule> candidate_schedules(Arch arch, const Problem& problem, Template kind);
// All that a search may try, beginning with those.
std::vector<Schedule> schedule_space(Arch arch, const Problem& problem, Template kind);

// The templates of a Problem's pass, and those that are worth tuning for a Shape, most promising first.
std::vector<Template> templates_of(const Problem& problem);
std::vector<Template> templates_for(const Problem& problem, const Shape& shape);

}  // namespace attune
