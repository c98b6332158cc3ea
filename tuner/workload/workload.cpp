#include "tuner/workload/workload.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/launch_geometry.h"
#include "tuner/measure/least_cost.h"

namespace attune {
namespace {

// Any number of rows may shrink to one shape.
constexpr size_t kMaxNotes = 100;

struct Excess {
  const char* what;
  double amount, limit;
};

std::optional<Excess> first_excess(const Problem& problem, const Shape& shape) {
  constexpr double kGiB = 1 << 30;
  const Cost cost = unmasked_cost(problem, shape);
  const Shape longest{1, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv};
  const Excess limits[] = {
      {"GiB of tensors", cost.bytes / kGiB, 64},
      // The host holds two sequences for the reference.
      {"GiB in one sequence", unmasked_cost(problem, longest).bytes / kGiB, 4},
      {"sequences", 1.0 * shape.batch, kMaxGridBatch},
      {"tokens", static_cast<double>(std::max(shape.tokens_q(), shape.tokens_kv())), 1 << 26},
      // Block tables and key masks have that size.
      {"tokens if all are as long as its longest", 1.0 * shape.batch * shape.seqlen_kv, 1 << 29},
      // More would take a slow candidate long enough to be called hung.
      {"operations", cost.flops, 1e15}};
  for (const Excess& excess : limits) {
    if (excess.amount > excess.limit) return excess;
  }
  return std::nullopt;
}

auto key(const WorkItem& item) { return std::tie(item.problem, item.shape); }

bool is_empty(const Shape& shape) { return shape.batch == 0 || shape.seqlen_q == 0 || shape.seqlen_kv == 0; }

// With half the sequences, or if there is one, half its queries or keys. A mix keeps every other sequence.
Shape halved(Shape shape) {
  if (shape.is_mixed()) {
    std::vector<Lengths> kept;
    for (size_t index = 1; index < shape.mix.size(); index += 2) kept.push_back(shape.mix[index]);
    return with_lengths(shape, kept);
  }
  int& longer = shape.seqlen_q >= shape.seqlen_kv ? shape.seqlen_q : shape.seqlen_kv;
  (shape.batch > 1 ? shape.batch : longer) /= 2;
  return shape;
}

}  // namespace

void Workload::add(const WorkItem& item) {
  validate(item.problem);
  validate(item.shape);
  constexpr double kMaxWeight = 1e15;
  if (!(item.weight > 0 && item.weight <= kMaxWeight))
    throw InputError("weight must be above 0 and at most 1e15");
  const auto place = std::ranges::lower_bound(items_, key(item), {}, key);
  if (place != items_.end() && key(*place) == key(item)) {
    place->weight += item.weight;
    return;
  }
  // What has no kernel is never timed, and its head size would only be reported as some other excess.
  const auto unsupported = why_unsupported_everywhere(item.problem);
  if (const auto reason = why_past_limits(item.problem, item.shape);
      reason && (!unsupported || is_empty(item.shape))) {
    throw InputError(*reason);
  }
  if (items_.size() == kMaxWorkloadShapes)
    throw InputError(fmt::format("a workload may have at most {} distinct shapes", kMaxWorkloadShapes));
  items_.insert(place, item);
  if (unsupported) note_once("some shapes cannot be tuned: " + *unsupported);
}

void Workload::add_bounds(const WorkItem& item) {
  validate(item.problem);
  validate(item.shape);
  if (is_empty(item.shape) || why_unsupported_everywhere(item.problem)) return add(item);
  Shape shape = item.shape;
  while (first_excess(item.problem, shape)) shape = halved(shape);
  add({item.problem, shape, item.weight});
  if (shape == item.shape || notes.size() > kMaxNotes) return;
  note_once(fmt::format("{} is too large to time, so {} stands for it", summary(item.shape), summary(shape)));
}

bool Workload::has(const Problem& problem, const Shape& shape) const {
  return std::ranges::binary_search(items_, std::tie(problem, shape), {}, key);
}

void Workload::note_once(const std::string& note) {
  if (notes.size() > kMaxNotes || std::ranges::count(notes, note) > 0) return;
  notes.push_back(
      notes.size() < kMaxNotes ? note : "further shapes are shrunk or cannot be tuned, and are not named");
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
  if (is_empty(shape)) return "batch, seqlen_q and seqlen_kv must be at least 1";
  const auto excess = first_excess(problem, shape);
  if (!excess) return std::nullopt;
  return fmt::format("the shape has {:.5g} {}, and the limit is {:.5g}", excess->amount, excess->what,
                     excess->limit);
}

std::optional<std::string> why_unsupported_everywhere(const Problem& problem) {
  const DataType fnuz = fp8_dialect(Arch::kGfx942);
  const bool has_fnuz = problem.kv_dtype() == fnuz || problem.second_kv_dtype() == fnuz;
  return why_unsupported(has_fnuz ? Arch::kGfx942 : Arch::kGfx950, problem);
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
