// The ranked schedules: the defaults, and where a search begins. Each list is in order of preference, and
// legality picks from it what suits a head size. Its first entries are those that bench-defaults finds to
// serve the most shapes between them.
#include <functional>
#include <span>

#include "core/error.h"
#include "templates/attention/spec.h"
#include "templates/backward/spec.h"
#include "templates/function/traits.h"
#include "templates/schedule/footprint.h"

namespace attune {
namespace {

constexpr Template kPrefill = Template::kPrefill, kDecode = Template::kDecode,
                   kBackward = Template::kBackward;

// Only this many legal schedules are ranked. A list's later ones serve Problems that rule out the earlier.
constexpr size_t kMostPrefill = 9, kMostDecode = 5;

constexpr Schedule banded(Schedule schedule) {
  schedule.heads_together = 8;
  return schedule;
}

constexpr Schedule hopeful(Schedule schedule) {
  schedule.skips_maxima = true;
  return schedule;
}

constexpr Schedule direct(Schedule schedule) {
  schedule.direct_loads = true;
  return schedule;
}

constexpr Schedule unlagged(Schedule schedule) {
  schedule.lags = false;
  return schedule;
}

constexpr Schedule sharing_scores(Schedule schedule) {
  schedule.channel_parts = schedule.waves;
  schedule.shares_scores = true;
  return schedule;
}

constexpr Schedule sharing_queries(Schedule schedule) {
  schedule.queries = Queries::kShared;
  return schedule;
}

constexpr Schedule all_in_fp8(Schedule schedule) {
  schedule.fp8_weights = true;
  return schedule;
}

// Template, waves, rows for each wave, keys in a block, stages, matrix rows, stagger, persistent, channel
// parts, shares weights.
constexpr std::array kCdna = std::to_array<Schedule>({
    hopeful({kPrefill, 8, 32, 64, 2, 16, true}),
    hopeful({kPrefill, 8, 64, 64, 2, 16, true}),
    banded(hopeful(direct({kPrefill, 8, 32, 128, 3, 16, true}))),
    banded(hopeful(direct({kPrefill, 8, 32, 64, 3, 16, true}))),
    {kPrefill, 8, 32, 64, 2, 32, true},
    {kPrefill, 8, 32, 128, 2, 32, true},
    {kPrefill, 8, 32, 32, 2, 32, true},
    {kPrefill, 8, 16, 64, 2, 16, true},
    {kPrefill, 4, 16, 64, 2, 16},
    banded(hopeful({kPrefill, 8, 48, 32, 2, 16, true})),
    banded({kPrefill, 8, 32, 64, 2, 16, true}),
    {kPrefill, 4, 32, 32, 2, 32},
    {kPrefill, 4, 32, 64, 1, 32},
    {kPrefill, 4, 16, 32, 2, 16},
    {kPrefill, 4, 32, 64, 2, 32},
    {kPrefill, 4, 32, 128, 2, 32},
    {kPrefill, 4, 32, 32, 1, 32},
    {kPrefill, 4, 16, 32, 1, 16},
    {kPrefill, 4, 16, 32, 1, 16, false, false, 2},
    {kDecode, 4, 16, 128, 1, 16},
    {kDecode, 2, 16, 64, 1, 16},
    {kDecode, 2, 32, 64, 1, 16},
    {kDecode, 4, 16, 128, 2, 16},
    {kDecode, 4, 16, 32, 1, 16, false, false, 4},
    {kDecode, 4, 32, 128, 1, 32, false, false, 4, true},
    {kDecode, 2, 32, 128, 1, 32, false, false, 2, true},
    {kDecode, 4, 32, 256, 1, 32, false, false, 4, true},
    {kDecode, 2, 32, 64, 1, 32, false, false, 2, true},
    {kDecode, 4, 32, 64, 1, 32, false, false, 4},
    {kDecode, 2, 32, 64, 1, 32, false, false, 2},
    {kDecode, 4, 32, 32, 1, 32, false, false, 4},
    {kDecode, 2, 32, 32, 1, 32, false, false, 2},
});

// These go first for MLA. With no lag a block of its latent is staged once, and serves as both K and V.
constexpr std::array kCdnaLatent = std::to_array<Schedule>({
    unlagged(direct({kPrefill, 4, 32, 32, 3, 16})),
    banded(unlagged(direct({kPrefill, 4, 16, 32, 3, 16}))),
    unlagged({kPrefill, 4, 32, 32, 1, 16}),
    banded(unlagged({kPrefill, 4, 16, 32, 1, 16})),
    unlagged({kPrefill, 4, 16, 32, 1, 16, false, false, 2}),
    sharing_scores({kDecode, 4, 16, 32, 1, 16}),
    sharing_scores(direct({kDecode, 4, 16, 32, 3, 16})),
    sharing_scores(direct({kDecode, 4, 32, 32, 3, 16})),
    sharing_scores({kDecode, 4, 32, 32, 1, 16}),
});

// Listed tokens in fp8 are so few bytes that it takes a large block to keep enough of them on their way.
constexpr Schedule kCdnaNarrowList{kDecode, 4, 16, 128, 1, 16};

constexpr std::array kHopper = std::to_array<Schedule>({
    hopeful({kPrefill, 12, 16, 128, 3, 64, true, true}),
    hopeful({kPrefill, 12, 16, 80, 3, 64, true, true}),
    hopeful({kPrefill, 12, 16, 64, 3, 64, true, true}),
    all_in_fp8(unlagged({kPrefill, 12, 16, 128, 2, 64, false, true})),
    {kPrefill, 12, 16, 128, 3, 64, true, true},
    {kPrefill, 12, 16, 80, 3, 64, true, true},
    {kPrefill, 12, 16, 64, 3, 64, true, true},
    {kPrefill, 8, 16, 80, 3, 64, true},
    {kPrefill, 8, 16, 128, 2, 64, false, true},
    {kPrefill, 4, 16, 80, 3, 64},
    banded({kPrefill, 12, 16, 80, 2, 64, true}),
    {kPrefill, 8, 16, 80, 2, 64, true, true},
    {kPrefill, 8, 16, 64, 2, 64, false, true},
    {kPrefill, 4, 16, 64, 2, 64, false, false},
    {kPrefill, 8, 16, 128, 2, 64, false, false},
    {kPrefill, 12, 16, 64, 3, 16, false, true},
    {kPrefill, 8, 16, 80, 2, 64, false, true},
    unlagged({kPrefill, 8, 16, 64, 2, 64, true, false, 2, true}),
    unlagged({kPrefill, 8, 16, 64, 2, 64, false, false, 2, true}),
    unlagged({kPrefill, 8, 16, 32, 2, 64, true, false, 2, true}),
    {kPrefill, 8, 16, 64, 2, 64, false, true, 2},
    {kPrefill, 8, 16, 32, 2, 64, false, true, 2},
    {kPrefill, 4, 16, 32, 2, 64},
    {kPrefill, 8, 16, 32, 1, 64, false, false, 2},
    {kDecode, 4, 16, 128, 2, 16},
    {kDecode, 4, 16, 64, 2, 16},
    {kDecode, 4, 16, 64, 3, 16},
    {kDecode, 4, 16, 256, 1, 16},
    {kDecode, 4, 16, 128, 1, 16},
    {kDecode, 4, 16, 32, 2, 16, false, false, 2},
    {kDecode, 4, 16, 128, 1, 16, false, false, 4, true},
    {kDecode, 4, 16, 256, 1, 16, false, false, 4, true},
    {kDecode, 2, 16, 128, 3, 16, false, false, 2, true},
    {kDecode, 4, 16, 128, 2, 16, false, false, 4, true},
    {kDecode, 4, 16, 64, 3, 16, false, false, 4},
    {kDecode, 4, 16, 64, 2, 16, false, false, 4},
    {kDecode, 4, 16, 32, 2, 16, false, false, 4},
});

// For MLA's listed tokens in fp8, which shared memory limits: each channel part reads all of K there.
constexpr std::array kHopperNarrowList = std::to_array<Schedule>({
    {kDecode, 4, 16, 64, 1, 16, false, false, 2},
    {kDecode, 4, 16, 64, 2, 16, false, false, 2},
});

// The usual tiles straddle a block map's blocks: Hopper's have 192 rows and 80 keys, and CDNA's 256 rows.
constexpr std::array kCdnaAligned = std::to_array<Schedule>({
    banded(hopeful({kPrefill, 8, 16, 64, 2, 16, true})),
    banded(hopeful(unlagged({kPrefill, 4, 32, 64, 2, 16}))),
});
constexpr std::array kHopperAligned = std::to_array<Schedule>({
    sharing_queries({kPrefill, 8, 16, 128, 2, 64, true, true}),
    hopeful(sharing_queries({kPrefill, 8, 16, 128, 2, 64, true, true})),
    {kPrefill, 8, 16, 64, 2, 64, true, true},
});

bool has_wide_output(const Problem& problem) { return problem.head_dim_v > 256; }

bool has_narrow_list(const Problem& problem) { return problem.lists_tokens() && is_fp8(problem.kv_dtype()); }

std::vector<Schedule> listed_for(Arch arch, const Problem& problem) {
  const auto usual = by_family<std::span<const Schedule>>(arch, kCdna, kHopper);
  std::vector<Schedule> listed(usual.begin(), usual.end());
  if (is_amd(arch) && problem.v_in_k && has_wide_output(problem))
    listed.insert(listed.begin(), kCdnaLatent.begin(), kCdnaLatent.end());
  if (is_amd(arch) && has_narrow_list(problem)) listed.insert(listed.begin(), kCdnaNarrowList);
  if (!is_amd(arch) && has_narrow_list(problem) && has_wide_output(problem))
    listed.insert(listed.begin(), kHopperNarrowList.begin(), kHopperNarrowList.end());
  if (problem.has_block_map()) {
    // A mask function mostly keeps runs of blocks, and on those CDNA's larger tile is still the faster.
    const auto place = listed.begin() + (is_amd(arch) && problem.mask_mod ? 1 : 0);
    std::ranges::copy_if(by_family<std::span<const Schedule>>(arch, kCdnaAligned, kHopperAligned),
                         std::inserter(listed, place), [&](const Schedule& schedule) {
                           return schedule.keys_per_block <= std::max(problem.block_keys, 64);
                         });
  }
  // ALiBi's scores rise with every block, so each step's weights would be made twice.
  if (problem.alibi || (problem.score_mod && has_ramp(problem.score_mod.graph())))
    std::erase_if(listed, std::mem_fn(&Schedule::skips_maxima));
  return listed;
}

}  // namespace

std::vector<Schedule> candidate_schedules(Arch arch, const Problem& problem, Template kind) {
  validate(problem);
  if (const auto reason = why_unsupported(arch, problem)) throw InputError(*reason);
  if (problem.backward())
    return kind == kBackward ? backward_candidates(arch, problem) : std::vector<Schedule>{};
  std::vector<Schedule> legal;
  for (const Schedule& schedule : listed_for(arch, problem)) {
    if (schedule.kind == kind && !why_illegal({arch, problem, schedule})) legal.push_back(schedule);
  }
  // Those that are likely to spill are dropped. If all are, the one that lacks the fewest registers stays.
  const auto shortfall = [&](const Schedule& schedule) {
    return footprint({arch, problem, schedule}).shortfall();
  };
  if (!legal.empty()) {
    const Schedule least = std::ranges::min(legal, {}, shortfall);
    std::erase_if(legal,
                  [&](const Schedule& schedule) { return shortfall(schedule) > 0 && schedule != least; });
  }
  const auto exceeds_limit = [&](const Schedule& schedule) {
    return footprint({arch, problem, schedule}).excess_scratch_bytes > 0;
  };
  if (!std::ranges::all_of(legal, exceeds_limit)) std::erase_if(legal, exceeds_limit);
  // Where Hopper's copying waves convert the cache, it takes two workgroups on a unit to keep up with memory.
  const auto has_two = [&](const Schedule& schedule) {
    const Variant variant{arch, problem, schedule};
    return make_plan(target_spec(variant)).through_registers && footprint(variant).workgroups_per_unit > 1;
  };
  const bool keeps_ranking = problem.invariant() || (has_narrow_list(problem) && has_wide_output(problem));
  if (kind == kDecode && by_family(arch, /*cdna=*/false, /*hopper=*/!keeps_ranking)) {
    if (const auto first = std::ranges::find_if(legal, has_two); first != legal.end())
      std::rotate(legal.begin(), first, first + 1);
  }
  legal.resize(std::min(legal.size(), kind == kPrefill ? kMostPrefill : kMostDecode));
  return legal;
}

std::vector<Template> templates_of(const Problem& problem) {
  return problem.backward() ? std::vector{kBackward} : std::vector{kPrefill, kDecode};
}

std::vector<Template> templates_for(const Problem& problem, const Shape& shape) {
  if (problem.backward()) return {kBackward};
  // Decode reads K and V once for each tile of at most 32 rows; prefill's smallest tile has 64.
  const int64_t rows = int64_t{shape.seqlen_q} * shape.group_size();
  if (!shape.is_decode()) return {kPrefill};
  // A wide head's loads take so long that they hide the padding's products.
  if (rows <= 16 && !has_wide_output(problem)) return {kDecode};
  if (rows <= 32) return {kDecode, kPrefill};
  return {kPrefill, kDecode};
}

}  // namespace attune
