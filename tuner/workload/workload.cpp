#include "tuner/workload/workload.h"

#include <fmt/core.h>

#include <algorithm>

#include "tuner/measure/least_cost.h"

namespace attune {

void Workload::add(const WorkItem& item) {
  validate(item.problem);
  validate(item.shape);
  if (const auto reason = why_past_limits(item.problem, item.shape)) throw InputError(*reason);
  constexpr double kMaxWeight = 1e15;
  if (!(item.weight > 0 && item.weight <= kMaxWeight))
    throw InputError("weight must be above 0 and at most 1e15");
  const auto key = [](const WorkItem& one) { return std::pair(one.problem, one.shape); };
  const auto place = std::ranges::lower_bound(items_, key(item), {}, key);
  if (place != items_.end() && key(*place) == key(item)) {
    place->weight += item.weight;
  } else if (items_.size() == kMaxWorkloadShapes) {
    throw InputError(fmt::format("a workload may have at most {} distinct shapes", kMaxWorkloadShapes));
  } else {
    items_.insert(place, item);
  }
}

void Workload::add_bounds(const WorkItem& item) {
  validate(item.problem);
  validate(item.shape);
  Shape shape = item.shape;
  const auto is_too_large = [&] { return why_past_limits(item.problem, shape).has_value(); };
  while (shape.batch > 1 && is_too_large()) shape.batch /= 2;
  while (std::max(shape.seqlen_q, shape.seqlen_kv) > 1 && is_too_large()) {
    (shape.seqlen_q >= shape.seqlen_kv ? shape.seqlen_q : shape.seqlen_kv) /= 2;
  }
  add({item.problem, shape, item.weight});
  const std::string note =
      fmt::format("{} is too large to time, so {} stands for it", to_string(item.shape), to_string(shape));
  if (shape != item.shape && std::ranges::count(notes, note) == 0) notes.push_back(note);
}

Workload Workload::shard(const std::string& which) const {
  const size_t slash = which.find('/');
  if (slash == std::string::npos) throw InputError("a shard is written I/N, not '" + which + "'");
  const int index = parse_value<int>(which.substr(0, slash), "the shard's number");
  const int count = parse_value<int>(which.substr(slash + 1), "the number of shards");
  if (count < 1 || index < 0 || index > count) throw InputError("there is no shard " + which);
  Workload part;
  part.notes = notes;
  for (size_t at = index % count; at < items_.size(); at += count) part.items_.push_back(items_[at]);
  return part;
}

std::optional<std::string> why_past_limits(const Problem& problem, const Shape& shape) {
  constexpr double kGiB = 1 << 30;
  constexpr double kMaxLaunchGiB = 64;
  // The host holds two sequences for the reference.
  constexpr double kMaxSequenceGiB = 4;
  constexpr double kMaxTokens = 1 << 26;
  // More would take a slow candidate long enough to be called hung.
  constexpr double kMaxFlops = 1e15;
  if (shape.batch == 0 || shape.seqlen_q == 0 || shape.seqlen_kv == 0) {
    return "batch, seqlen_q and seqlen_kv must be at least 1";
  }
  const Cost cost = least_cost(problem, shape);
  const auto over = [](const char* what, double amount, double limit) {
    return fmt::format("the shape has {:.4g} {}, and the limit is {:.4g}", amount, what, limit);
  };
  const double gib = cost.bytes / kGiB;
  const double tokens = 1.0 * shape.batch * std::max(shape.seqlen_q, shape.seqlen_kv);
  if (gib > kMaxLaunchGiB) return over("GiB of tensors", gib, kMaxLaunchGiB);
  if (gib / shape.batch > kMaxSequenceGiB)
    return over("GiB in one sequence", gib / shape.batch, kMaxSequenceGiB);
  if (tokens > kMaxTokens) return over("tokens", tokens, kMaxTokens);
  if (cost.flops > kMaxFlops) return over("operations", cost.flops, kMaxFlops);
  return std::nullopt;
}

Shape divide_heads(Shape shape, int ranks) {
  validate(shape);
  if (ranks < 1) throw InputError(fmt::format("--tp must be at least 1, not {}", ranks));
  if (shape.heads_q % ranks != 0) {
    throw InputError(fmt::format("{} query heads do not divide among {} ranks", shape.heads_q, ranks));
  }
  if (shape.heads_kv % ranks != 0 && ranks % shape.heads_kv != 0) {
    throw InputError(fmt::format("{} KV heads do not divide among {} ranks", shape.heads_kv, ranks));
  }
  shape.heads_q /= ranks;
  shape.heads_kv = std::max(1, shape.heads_kv / ranks);
  return shape;
}

}  // namespace attune
