#include "runtime/selection.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <tuple>

#include "core/contract.h"
#include "core/integer.h"
#include "core/launch_geometry.h"
#include "core/scratch_limit.h"
#include "core/work_list.h"
#include "runtime/launch_cost.h"

namespace attune {
namespace {

double log_distance(double first, double second) {
  return std::abs(std::log2(std::max(first, 1.0) / std::max(second, 1.0)));
}

// The rows that share one KV head of one sequence.
int rows_of(const Shape& shape) { return shape.seqlen_q * shape.group_size(); }

// A kernel of another contract version would give other bits, and may lay out its workspace in another way.
bool serves(const Kernel& kernel, Arch arch, const Problem& problem) {
  return kernel.arch == arch && kernel.problem == problem && kernel.contract == contract_name(arch, problem);
}

using Filter = std::function<bool(const Kernel&)>;

// The smallest query tile that holds every row, or else the largest.
const Kernel* default_kernel(const Pack& pack, const Filter& may_serve, const Shape& shape) {
  const auto misfit = [&](const Kernel& kernel) {
    return std::pair(kernel.rows_per_workgroup < rows_of(shape),
                     std::abs(kernel.rows_per_workgroup - rows_of(shape)));
  };
  const Kernel* best = nullptr;
  for (int index : pack.defaults) {
    const Kernel& kernel = pack.kernels[index];
    if (!may_serve(kernel)) continue;
    if (best == nullptr || misfit(kernel) < misfit(*best)) best = &kernel;
  }
  return best;
}

// A kernel's launch cost knows only its geometry. What else it is good for shows in where it won, so its cost
// counts for more the further away that is.
Selection cheapest_selection(const Pack& pack, const Filter& may_serve, int compute_units, const Shape& shape,
                             const Kernel& fallback) {
  constexpr double kCostOfDistance = 0.01, kDistanceOfDefault = 5;
  std::map<const Kernel*, std::pair<double, const Pack::Tuned*>> nearest;
  for (const Pack::Tuned& tuned : pack.tuned) {
    const Kernel& kernel = pack.kernels[tuned.kernel];
    if (tuned.compute_units != compute_units || !may_serve(kernel)) continue;
    const std::pair own(distance(tuned.shape, shape), &tuned);
    if (!std::isinf(own.first)) nearest[&kernel] = std::min(nearest.emplace(&kernel, own).first->second, own);
  }
  const std::pair<double, const Pack::Tuned*> as_default(kDistanceOfDefault, nullptr);
  // A decode kernel is the fallback for a prompt only where no prefill default may serve.
  const bool needs_defaults = nearest.empty() || shape.is_decode() || !fallback.balances_splits;
  for (int index : pack.defaults) {
    const Kernel& kernel = pack.kernels[index];
    if (needs_defaults && may_serve(kernel) && kernel.balances_splits == fallback.balances_splits)
      nearest.emplace(&kernel, as_default);
  }
  Selection cheapest;
  double least_cost = std::numeric_limits<double>::infinity();
  for (const auto& [kernel, won] : nearest) {
    const auto [splits, time_us] = cheapest_launch(*kernel, shape, compute_units);
    const double cost = time_us * (1 + kCostOfDistance * std::min(won.first, kDistanceOfDefault));
    if (cost >= least_cost) continue;
    least_cost = cost;
    cheapest = {kernel, splits, won.second != nullptr ? Match::kNearest : Match::kDefault, won.second};
    // A list takes a few microseconds to make. A prompt that is split has its work shared out already.
    constexpr double kLeastListedUs = 100;
    cheapest.repays_list = time_us >= kLeastListedUs && (kernel->balances_splits || splits == 1);
  }
  const Kernel& kernel = *cheapest.kernel;
  const bool is_uneven =
      cheapest.repays_list && is_listed(default_splits_or_list(kernel, shape, compute_units));
  if (is_uneven ||
      (kernel.takes_lists() && is_ragged(kernel.rows_per_workgroup, shape, shape.batch, shape.tokens_q())))
    cheapest.splits = kDefaultList;
  return cheapest;
}

std::optional<Selection> select_among(const Pack& pack, const Filter& may_serve, int compute_units,
                                      const Shape& shape, Batch batch) {
  const Kernel* fallback = default_kernel(pack, may_serve, shape);
  const auto rank = [&](const Pack::Tuned& tuned) {
    const double apart = distance(tuned.shape, shape);
    return std::tuple(std::isinf(apart), tuned.shape.is_mixed() != (batch == Batch::kMixed),
                      tuned.compute_units != compute_units, tuned.shape != shape, apart,
                      log_distance(tuned.compute_units, compute_units));
  };
  const Pack::Tuned* best = nullptr;
  for (const Pack::Tuned& tuned : pack.tuned) {
    const Kernel& kernel = pack.kernels[tuned.kernel];
    if (!may_serve(kernel)) continue;
    if (best == nullptr || rank(tuned) < rank(*best)) best = &tuned;
  }
  if (best == nullptr || std::isinf(distance(best->shape, shape))) {
    if (fallback != nullptr && has_launch_cost(fallback->problem))
      return cheapest_selection(pack, may_serve, compute_units, shape, *fallback);
    if (fallback == nullptr && best == nullptr) return std::nullopt;
    const Kernel* kernel = fallback != nullptr ? fallback : &pack.kernels[best->kernel];
    return Selection{kernel, default_splits_or_list(*kernel, shape, compute_units), Match::kDefault};
  }
  const Kernel& kernel = pack.kernels[best->kernel];
  if (best->compute_units != compute_units) {
    return Selection{&kernel, default_splits_or_list(kernel, shape, compute_units), Match::kOtherChip, best};
  }
  if (best->shape == shape) return Selection{&kernel, best->splits, Match::kExact, best};
  if (has_launch_cost(kernel.problem) &&
      !(batch == Batch::kMixed && best->shape.is_mixed() && is_listed(best->splits)))
    return cheapest_selection(pack, may_serve, compute_units, shape,
                              fallback != nullptr ? *fallback : kernel);
  return Selection{&kernel, adapt_splits(kernel, best->shape, best->splits, shape, compute_units),
                   Match::kNearest, best};
}

std::optional<Selection> select_for(const Pack& pack, Arch arch, int compute_units, const Problem& problem,
                                    const Shape& shape, Batch batch, bool within_scratch_limit) {
  for (bool v_in_k : {problem.v_in_k, false}) {
    for (int page_size : {problem.page_size, kAnyPageSize}) {
      Problem served = problem;
      served.v_in_k = v_in_k;
      served.page_size = page_size;
      const auto may_serve = [&](const Kernel& kernel) {
        return serves(kernel, arch, served) &&
               !(within_scratch_limit && exceeds_scratch_limit(kernel, compute_units));
      };
      auto selection = select_among(pack, may_serve, compute_units, shape, batch);
      if (!selection) continue;
      // It was timed on other memory.
      if (served != problem && selection->match == Match::kExact) selection->match = Match::kNearest;
      return selection;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Selection> select(const Pack& pack, Arch arch, int compute_units, const Problem& problem,
                                const Shape& shape, Batch batch) {
  const auto best =
      select_for(pack, arch, compute_units, problem, shape, batch, /*within_scratch_limit=*/false);
  if (!best || !exceeds_scratch_limit(*best->kernel, compute_units)) return best;
  auto other = select_for(pack, arch, compute_units, problem, shape, batch, /*within_scratch_limit=*/true);
  // Only decode kernels balance their splits. On a prompt one would lose more than the stall costs.
  if (!other || (other->kernel->balances_splits && !shape.is_decode())) return best;
  other->avoids_scratch = true;
  return other;
}

Selection for_full_call(const Selection& even, const Selection& mixed, const Shape& bounds) {
  const bool follows_mix = mixed.tuned != nullptr && mixed.tuned->shape.is_mixed() && bounds.batch > 1 &&
                           even.match != Match::kExact && (even.repays_list || !is_listed(mixed.splits));
  return follows_mix ? mixed : even;
}

std::string to_string(const Selection& selection) {
  constexpr const char* kAvoided = "the first choice exceeds ROCm's scratch limit";
  std::string text = selection.kernel->schedule + " with " + describe_splits(selection.splits) + ": ";
  switch (selection.match) {
    case Match::kExact: text += "the winner for this shape"; break;
    case Match::kNearest: text += "the winner for a near shape, " + summary(selection.tuned->shape); break;
    case Match::kOtherChip:
      text += "not tuned for this chip; a hint from one with " +
              std::to_string(selection.tuned->compute_units) + " compute units";
      break;
    case Match::kDefault:
      return text + "the default, since " +
             (selection.avoids_scratch ? kAvoided : "no tuned kernel suits this shape");
  }
  text += selection.tuned->measured ? ", by measured times" : ", by estimated times";
  if (selection.tuned->carried_over) text += " of an earlier attune's code";
  return selection.avoids_scratch ? text + "; " + kAvoided : text;
}

attune_plan_info selection_info(const Selection& selection, const std::string& explanation,
                                const std::string& warning) {
  static_assert(static_cast<int>(Match::kOtherChip) == ATTUNE_MATCH_OTHER_CHIP);
  return {.struct_size = sizeof(attune_plan_info),
          .match = static_cast<int32_t>(selection.match),
          .measured = selection.tuned != nullptr && selection.tuned->measured,
          .description = explanation.c_str(),
          .contract = selection.kernel->contract.c_str(),
          .warning = warning.c_str()};
}

double distance(const Shape& first, const Shape& second) {
  // Matrix tiles have at least 16 rows, and no workgroup has more than 256.
  const auto tile_rows = [](const Shape& shape) { return std::clamp(rows_of(shape), 16, 256); };
  const double tiles_apart = log_distance(tile_rows(first), tile_rows(second));
  if (tiles_apart > 2 || first.is_decode() != second.is_decode())
    return std::numeric_limits<double>::infinity();
  // A sequence and a KV head add the same work, so their product is one axis. The head count alone matters
  // little: it sets how far apart the tokens of a head lie.
  return 3 * tiles_apart + log_distance(rows_of(first), rows_of(second)) +
         log_distance(1.0 * first.batch * first.heads_kv, 1.0 * second.batch * second.heads_kv) +
         log_distance(first.seqlen_kv, second.seqlen_kv) + log_distance(first.heads_kv, second.heads_kv) / 4;
}

int adapt_splits(const Kernel& kernel, const Shape& tuned_shape, int splits, const Shape& shape,
                 int compute_units) {
  if (is_listed(splits)) return splits;
  if (splits == 1 || kernel.problem.backward()) return default_splits(kernel, shape, compute_units);
  // The winner shows how many workgroups a compute unit can take, and how few keys are worth a split.
  const int64_t tuned_workgroups = std::min<int64_t>(workgroups_per_split(kernel, tuned_shape), INT32_MAX);
  const int64_t slots = round_up(std::max<int64_t>(tuned_workgroups * splits, 1), compute_units);
  const int64_t to_fill_slots = slots / std::max<int64_t>(workgroups_per_split(kernel, shape), 1);
  const auto keys = [&](const Shape& of) { return int64_t{kernel.problem.keys_in_reach(of.seqlen_kv)}; };
  const int64_t least_keys = std::max<int64_t>(keys(tuned_shape) / splits, kernel.keys_per_block);
  const int64_t adapted = std::min<int64_t>(to_fill_slots, ceil_div(keys(shape), least_keys));
  return std::clamp<int64_t>(adapted, default_splits(kernel, shape, compute_units), kMaxSplits);
}

}  // namespace attune
