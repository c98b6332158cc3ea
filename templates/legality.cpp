#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "templates/targets/plan.h"
#include "templates/variant.h"

namespace attune {
namespace {

using Reason = std::optional<std::string>;

Reason unless_one_of(std::string_view name, int value, std::initializer_list<int> allowed) {
  if (std::find(allowed.begin(), allowed.end(), value) != allowed.end()) return std::nullopt;
  return fmt::format("{} must be {}{}, not {}", name, allowed.size() > 1 ? "one of " : "",
                     fmt::join(allowed, ", "), value);
}

Reason why_not_on_cdna(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (Reason reason = unless_one_of("waves", schedule.waves, {1, 2, 4, 8})) return reason;
  if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {16, 32})) return reason;
  if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16, 32, 64})) return reason;
  if (Reason reason = unless_one_of("keys_per_block", schedule.keys_per_block, {32, 64, 128, 256}))
    return reason;
  if (Reason reason = unless_one_of("stages", schedule.stages, {1, 2})) return reason;
  if (schedule.rows_per_wave < schedule.matrix_rows) return "rows_per_wave must be at least matrix_rows";
  if (schedule.keys_per_wave() < 32) return "each wave needs at least 32 keys of a block";
  if (const CopyPlan copy = plan_stages(variant).copy; copy.keys < copy.rows_at_once()) {
    return fmt::format("each wave copies at least {} keys of a block", copy.rows_at_once());
  }
  if (schedule.stagger && (schedule.waves != 8 || schedule.stages != 2))
    return "stagger needs 8 waves and 2 stages";
  return std::nullopt;
}

Reason why_not_on_hopper(const Schedule& schedule) {
  if (schedule.stages < 1 || schedule.stages > 8)
    return fmt::format("stages must be from 1 to 8, not {}", schedule.stages);
  if (schedule.kind == Template::kDecode) {
    if (Reason reason = unless_one_of("waves", schedule.waves, {2, 4, 8})) return reason;
    if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {16})) return reason;
    if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16, 32})) return reason;
    if (Reason reason = unless_one_of("keys_per_block", schedule.keys_per_block, {32, 64, 128, 256}))
      return reason;
    if (schedule.keys_per_wave() < 16) return "each wave needs at least 16 keys of a block";
    return std::nullopt;
  }
  if (Reason reason = unless_one_of("waves", schedule.waves, {4, 8, 12})) return reason;
  if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {64})) return reason;
  if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16})) return reason;
  if (schedule.keys_per_block < 32 || schedule.keys_per_block > 256 || schedule.keys_per_block % 16 != 0) {
    return fmt::format("keys_per_block must be a multiple of 16 from 32 to 256, not {}",
                       schedule.keys_per_block);
  }
  if (schedule.stagger && schedule.waves < 8) return "stagger needs at least 8 waves";
  return std::nullopt;
}

}  // namespace

Reason why_unsupported(const Problem& problem) {
  const std::pair sizes(problem.head_dim, problem.head_dim_v);
  constexpr std::array<std::pair<int, int>, 4> kSizes = {{{64, 64}, {128, 128}, {192, 128}, {256, 256}}};
  if (std::ranges::find(kSizes, sizes) == kSizes.end()) {
    return fmt::format("the head size must be 64, 128, 256, or 192 with 128 for V, not {}{}", sizes.first,
                       sizes.first == sizes.second ? "" : fmt::format(" with {} for V", sizes.second));
  }
  if (problem.numerics != Numerics::kFast) return "invariant numerics are not implemented yet";
  return std::nullopt;
}

Reason why_illegal(const Variant& variant) {
  if (Reason reason = why_unsupported(variant.problem)) return reason;
  if (variant.schedule.stagger && variant.schedule.kind != Template::kPrefill)
    return "only prefill can stagger";
  if (variant.schedule.persistent && (variant.schedule.kind != Template::kPrefill || is_amd(variant.arch))) {
    return "only prefill on sm_90a can be persistent";
  }
  if (Reason reason = is_amd(variant.arch) ? why_not_on_cdna(variant) : why_not_on_hopper(variant.schedule)) {
    return reason;
  }
  const Footprint needs = footprint(variant);
  if (needs.shared_bytes > max_shared_bytes(variant.arch)) {
    return fmt::format("it needs {} bytes of shared memory, and {} has {}", needs.shared_bytes,
                       to_string(variant.arch), max_shared_bytes(variant.arch));
  }
  if (needs.registers > needs.register_budget) {
    return fmt::format("it needs about {} registers for each thread, and has {}", needs.registers,
                       needs.register_budget);
  }
  return std::nullopt;
}

}  // namespace attune
