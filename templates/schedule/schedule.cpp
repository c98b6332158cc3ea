#include "templates/schedule/schedule.h"

namespace attune {
namespace {

constexpr std::array kFields = {
    field<Schedule, &Schedule::kind>("template"),
    field<Schedule, &Schedule::waves>("waves"),
    field<Schedule, &Schedule::rows_per_wave>("rows_per_wave"),
    field<Schedule, &Schedule::keys_per_block>("keys_per_block"),
    field<Schedule, &Schedule::stages>("stages"),
    field<Schedule, &Schedule::matrix_rows>("matrix_rows"),
    field<Schedule, &Schedule::stagger>("stagger"),
    field<Schedule, &Schedule::persistent>("persistent", Written::kUnlessDefault),
    field<Schedule, &Schedule::channel_parts>("channel_parts", Written::kUnlessDefault),
    field<Schedule, &Schedule::shares_weights>("shares_weights", Written::kUnlessDefault),
    field<Schedule, &Schedule::shares_scores>("shares_scores", Written::kUnlessDefault),
    field<Schedule, &Schedule::fp8_weights>("fp8_weights", Written::kUnlessDefault),
    field<Schedule, &Schedule::lags>("lags", Written::kUnlessDefault),
    field<Schedule, &Schedule::skips_maxima>("skips_maxima", Written::kUnlessDefault),
    field<Schedule, &Schedule::dkdv_waves>("dkdv_waves", Written::kUnlessDefault),
    field<Schedule, &Schedule::queries_per_block>("queries_per_block", Written::kUnlessDefault),
    field<Schedule, &Schedule::dkdv_stages>("dkdv_stages", Written::kUnlessDefault),
    field<Schedule, &Schedule::dkdv_parts>("dkdv_parts", Written::kUnlessDefault),
    field<Schedule, &Schedule::spills_scores>("spills_scores", Written::kUnlessDefault),
    field<Schedule, &Schedule::queries>("queries", Written::kUnlessDefault),
    field<Schedule, &Schedule::direct_loads>("direct_loads", Written::kUnlessDefault),
    field<Schedule, &Schedule::read_ahead>("read_ahead", Written::kUnlessDefault),
    field<Schedule, &Schedule::interleaves>("interleaves", Written::kUnlessDefault),
    field<Schedule, &Schedule::priorities>("priorities", Written::kUnlessDefault),
    field<Schedule, &Schedule::workgroups_per_unit>("workgroups_per_unit", Written::kUnlessDefault),
    field<Schedule, &Schedule::evicts_first>("evicts_first", Written::kUnlessDefault),
    field<Schedule, &Schedule::heads_together>("heads_together", Written::kUnlessDefault),
    field<Schedule, &Schedule::list_cuts>("list_cuts", Written::kUnlessDefault),
    field<Schedule, &Schedule::list_mixes>("list_mixes", Written::kUnlessDefault),
};

}  // namespace

std::string to_string(const Schedule& schedule) { return format_fields<Schedule>(kFields, schedule); }

Schedule parse_schedule(std::string_view text, const Schedule& base) {
  return parse_fields<Schedule>(kFields, text, base);
}

}  // namespace attune
