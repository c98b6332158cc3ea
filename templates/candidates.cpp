// The schedules that the tuner tries. Each list is in order of preference, and legality picks from it what
// suits a head size.
#include <span>

#include "core/error.h"
#include "templates/variant.h"

namespace attune {
namespace {

constexpr Template kPrefill = Template::kPrefill, kDecode = Template::kDecode;

// Template, waves, rows for each wave, keys in a block, stages, matrix rows, stagger, persistent.
constexpr std::array kCdna = std::to_array<Schedule>({
    {kPrefill, 8, 32, 64, 2, 32, true},
    {kPrefill, 8, 32, 128, 2, 32, true},
    {kPrefill, 8, 32, 32, 2, 32, true},
    {kPrefill, 4, 32, 32, 2, 32},
    {kPrefill, 4, 32, 64, 1, 32},
    {kPrefill, 4, 16, 32, 2, 16},
    {kDecode, 4, 16, 128, 1, 16},
    {kDecode, 2, 16, 64, 1, 16},
    {kDecode, 4, 16, 128, 2, 16},
    {kDecode, 1, 16, 32, 1, 16},
    {kDecode, 2, 32, 64, 1, 16},
});

constexpr std::array kHopper = std::to_array<Schedule>({
    {kPrefill, 12, 16, 128, 3, 64, true, true},
    {kPrefill, 12, 16, 80, 3, 64, true, true},
    {kPrefill, 8, 16, 128, 2, 64, false, true},
    {kPrefill, 8, 16, 64, 2, 64, false, true},
    {kPrefill, 8, 16, 128, 2, 64, false, false},
    {kPrefill, 4, 16, 64, 2, 64, false, false},
    {kDecode, 4, 16, 64, 3, 16},
    {kDecode, 4, 16, 128, 2, 16},
    {kDecode, 4, 16, 64, 2, 16},

});

}  // namespace

std::vector<Schedule> candidate_schedules(Arch arch, const Problem& problem, Template kind) {
  validate(problem);
  if (const auto reason = why_unsupported(problem)) throw InputError(*reason);
  std::vector<Schedule> legal;
  for (const Schedule& schedule : is_amd(arch) ? std::span<const Schedule>(kCdna) : kHopper) {
    if (schedule.kind == kind && !why_illegal({arch, problem, schedule})) legal.push_back(schedule);
  }
  return legal;
}

std::vector<Template> templates_for(const Shape& shape) {
  // Decode reads K and V once for each tile of at most 32 rows; prefill's smallest tile has 64.
  const int64_t rows = int64_t{shape.seqlen_q} * shape.group_size();
  if (rows <= 16) return {kDecode};
  if (rows <= 32) return {kDecode, kPrefill};
  if (shape.seqlen_q <= 8) return {kPrefill, kDecode};
  return {kPrefill};
}

}  // namespace attune
