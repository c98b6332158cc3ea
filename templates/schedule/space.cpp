// The space that the tuner searches: the product of each knob's values, cut by the legality rule and by the
// register estimate. Most values win on some shape, on Hopper or under plausible constants of the timing
// model. Two on AMD do not: evicts_first, which the model cannot judge, and queries in LDS, which are there
// to free registers. The legality rule takes more, which `attune generate` builds.
#include <functional>
#include <set>
#include <utility>

#include "templates/attention/spec.h"
#include "templates/backward/spec.h"
#include "templates/schedule/footprint.h"

namespace attune {
namespace {

// One of a knob's values. Most set one key.
using Setting = std::function<void(Schedule&)>;
using Knob = std::vector<Setting>;

template <class Key>
Setting with(Key Schedule::* key, Key value) {
  return [=](Schedule& schedule) { schedule.*key = value; };
}

template <class Key>
Knob knob(Key Schedule::* key, std::initializer_list<Key> values) {
  Knob settings;
  for (Key value : values) settings.push_back(with(key, value));
  return settings;
}

void as_it_is(Schedule& /*schedule*/) {}

Setting rows(int per_wave, int per_instruction) {
  return [=](Schedule& schedule) {
    schedule.rows_per_wave = per_wave;
    schedule.matrix_rows = per_instruction;
  };
}

void load_directly(Schedule& schedule) {
  schedule.stages = 3;
  schedule.direct_loads = true;
}

void share_weights(Schedule& schedule) {
  schedule.channel_parts = schedule.waves;
  schedule.shares_weights = true;
}

// On AMD skipping the maxima has always won where it suits the Problem. The ranked tilings have the other
// way.
Setting stagger_eight(bool skips_maxima) {
  return [=](Schedule& schedule) {
    schedule.waves = 8;
    schedule.stagger = true;
    schedule.skips_maxima = skips_maxima;
  };
}

// A launch has a grid or a work list, so no kernel needs a setting for both.
Knob order_of_work(bool tries_unmixed = false) {
  const auto order = [](int heads_together, int list_cuts, bool list_mixes) -> Setting {
    return [=](Schedule& schedule) {
      schedule.heads_together = heads_together;
      schedule.list_cuts = list_cuts;
      schedule.list_mixes = list_mixes;
    };
  };
  Knob orders = {order(0, 1, true), order(8, 1, true), order(0, 2, true)};
  if (tries_unmixed) orders.push_back(order(0, 1, false));
  return orders;
}

Knob division_of_channels() {
  return {as_it_is, with(&Schedule::channel_parts, 2), with(&Schedule::channel_parts, 4), share_weights};
}

// The candidates' tilings join the product of the first knobs, so a Problem that needs a rare one has its
// refinements too.
struct Knobs {
  std::vector<Knob> tiling, refining;
};

Knobs cdna_knobs(const Schedule& first) {
  using S = Schedule;
  switch (first.kind) {
    case Template::kPrefill:
      return {{{with(&S::waves, 4), stagger_eight(first.skips_maxima)},
               {rows(16, 16), rows(32, 16), rows(48, 16), rows(64, 16), rows(32, 32)},
               knob(&S::keys_per_block, {32, 64, 128}),
               {with(&S::stages, 2), load_directly}},
              {knob(&S::queries, {Queries::kAuto, Queries::kShared}), knob(&S::workgroups_per_unit, {0, 2}),
               knob(&S::read_ahead, {0, -1}), knob(&S::interleaves, {true, false}),
               knob(&S::priorities, {Priorities::kAuto, Priorities::kProducts, Priorities::kRanked}),
               order_of_work(/*tries_unmixed=*/true)}};
    case Template::kDecode:
      return {
          {knob(&S::waves, {1, 2, 4, 8}),
           {rows(16, 16), rows(32, 16), rows(32, 32)},
           knob(&S::keys_per_block, {32, 64, 128, 256}),
           knob(&S::stages, {1, 2}),
           division_of_channels()},
          {knob(&S::workgroups_per_unit, {0, 1, 2}), knob(&S::evicts_first, {false, true}), order_of_work()}};
    case Template::kBackward:
      return {{{rows(32, 32)},
               knob(&S::dkdv_waves, {4, 8}),
               knob(&S::queries_per_block, {32, 64}),
               knob(&S::dkdv_stages, {2}),
               knob(&S::dkdv_parts, {1, 2}),
               knob(&S::waves, {4, 8}),
               knob(&S::keys_per_block, {32, 64}),
               knob(&S::stages, {2})},
              {knob(&S::spills_scores, {false, true}), knob(&S::read_ahead, {0, -1}),
               knob(&S::priorities, {Priorities::kAuto, Priorities::kNone})}};
  }
  std::abort();
}

Knobs hopper_knobs(const Schedule& first) {
  using S = Schedule;
  switch (first.kind) {
    case Template::kPrefill:
      return {{knob(&S::waves, {4, 8, 12}),
               {rows(16, kWgmmaRows), rows(16, 16)},
               knob(&S::keys_per_block, {64, 80, 96, 128}),
               knob(&S::stages, {2, 3})},
              {knob(&S::stagger, {false, true}), knob(&S::persistent, {false, true}),
               knob(&S::skips_maxima, {false, true}),
               knob(&S::queries, {Queries::kAuto, Queries::kRegisters, Queries::kShared}), order_of_work()}};
    case Template::kDecode:
      return {{knob(&S::waves, {2, 4, 8}),
               {rows(16, 16), rows(32, 16)},
               knob(&S::keys_per_block, {32, 64, 128, 256}),
               knob(&S::stages, {1, 2, 3, 4}),
               division_of_channels()},
              {knob(&S::workgroups_per_unit, {0, 1}), order_of_work()}};
    case Template::kBackward:
      return {{{rows(16, kWgmmaRows)},
               knob(&S::dkdv_waves, {8, 12}),
               knob(&S::queries_per_block, {32, 64, 128}),
               knob(&S::dkdv_stages, {2, 3, 4}),
               knob(&S::dkdv_parts, {1, 2}),
               knob(&S::waves, {8, 12}),
               knob(&S::keys_per_block, {64, 128}),
               knob(&S::stages, {2, 3})},
              {knob(&S::spills_scores, {false, true})}};
  }
  std::abort();
}

std::vector<Schedule> product(std::vector<Schedule> schedules, const std::vector<Knob>& knobs) {
  for (const Knob& knob : knobs) {
    for (const Schedule& schedule : std::exchange(schedules, {})) {
      for (const Setting& setting : knob) setting(schedules.emplace_back(schedule));
    }
  }
  return schedules;
}

bool fits(const Variant& variant) {
  if (why_illegal(variant)) return false;
  if (variant.problem.backward())
    return key_gradients_spec(variant).needs.shortfall() + query_gradients_spec(variant).needs.shortfall() ==
           0;
  const Footprint needs = footprint(variant);
  return needs.shortfall() == 0 && needs.excess_scratch_bytes == 0;
}

// Some settings give up speed for room, and can win only where that room is put to use.
bool gives_up_speed_in_vain(const Variant& variant, const Schedule& default_schedule) {
  const Schedule& schedule = variant.schedule;
  // Waves that divide the channels repeat each other's work.
  const auto divides = [](const Schedule& one) { return std::max(one.channel_parts, one.dkdv_parts) > 1; };
  if (divides(schedule) && !divides(default_schedule)) return true;
  if (schedule.kind != Template::kPrefill || by_family(variant.arch, /*cdna=*/false, /*hopper=*/true))
    return false;
  // Only staggered waves have another wave's products to hide their vector work under.
  if (!schedule.interleaves && !schedule.stagger) return true;
  constexpr int kSmallestBlock = 32, kBlocksInRoomyLds = 8;
  if (schedule.keys_per_block == kSmallestBlock &&
      make_plan(target_spec(variant)).stage_bytes() * kBlocksInRoomyLds < max_shared_bytes(variant.arch))
    return true;
  Variant plain = variant;
  plain.schedule.queries = Queries::kAuto;
  plain.schedule.workgroups_per_unit = 0;
  return plain != variant && fits(plain) &&
         footprint(variant).workgroups_per_unit <= footprint(plain).workgroups_per_unit;
}

}  // namespace

std::vector<Schedule> schedule_space(Arch arch, const Problem& problem, Template kind) {
  std::vector<Schedule> space = candidate_schedules(arch, problem, kind);
  if (space.empty()) return space;
  const Knobs knobs = by_family(arch, cdna_knobs, hopper_knobs)(space.front());
  std::vector<Schedule> tilings = space;
  std::ranges::copy(product({{.kind = kind}}, knobs.tiling), std::back_inserter(tilings));
  std::set<Schedule> seen(space.begin(), space.end());
  for (const Schedule& schedule : product(tilings, knobs.refining)) {
    const Variant variant{arch, problem, schedule};
    if (seen.insert(schedule).second && fits(variant) && !gives_up_speed_in_vain(variant, space.front()))
      space.push_back(schedule);
  }
  return space;
}

}  // namespace attune
