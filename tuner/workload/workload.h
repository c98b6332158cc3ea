// What is to be tuned: Shapes of Problems, with weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/problem.h"
#include "core/shape.h"
#include "tuner/workload/spellings.h"

namespace attune {

inline constexpr size_t kMaxWorkloadShapes = 4096;
inline constexpr int kDefaultPageSize = 16;

struct WorkItem {
  Problem problem;
  Shape shape;
  double weight = 1;  // Heavier items get more of the budget.

  bool operator==(const WorkItem&) const = default;
};

// What a model's config does not say. In a workload file they apply to the rows that leave them out.
struct Deployment {
  std::optional<int> tensor_parallel;
  std::optional<int> page_size;
  std::optional<DataType> dtype;
  std::optional<Numerics> numerics;
  std::optional<DataType> kv_dtype;
  std::optional<PageLayout> kv_layout;
  SparseFlags sparse;

  int ranks() const { return tensor_parallel.value_or(1); }
  // With a paged cache, and the defaults of what is not given; but for kv_dtype, which depends on dtype.
  Problem problem() const {
    return {.dtype = dtype.value_or(DataType::kBf16),
            .kv = KvStorage::kPaged,
            .page_size = page_size.value_or(kDefaultPageSize),
            .numerics = numerics.value_or(Numerics::kFast),
            .layout = layout_of(kv_layout.value_or(PageLayout::kNhd))};
  }

  // The sparse flags apply only to token lists, and second_pool only where there is one.
  void apply_sparse(Problem& problem) const {
    if (sparse.second_pool == SecondPool::kNone)
      throw InputError(
          "--second-pool cannot be none here: it gives the type of the second pools that there are");
    SparseFlags flags = sparse;
    if (!problem.has_second_pool()) flags.second_pool.reset();
    if (problem.lists_tokens()) flags.apply(problem);
  }

  bool operator==(const Deployment&) const = default;
};

class Workload {
 public:
  // Adds up the weights of equal items. Throws InputError if the item has no meaning or is past a limit.
  // One that no kernel can compute is kept, with a note.
  void add(const WorkItem& item);
  // The same for a plan's upper bounds, which no real batch reaches all at once. Those past a limit are
  // shrunk to fit, with a note.
  void add_bounds(const WorkItem& item);

  // Sorted, so that the same shapes give the same shards in whatever order they were listed.
  const std::vector<WorkItem>& items() const { return items_; }

  bool has(const Problem& problem, const Shape& shape) const;

  // "I/N". Shards may be counted from 0 or from 1: N/N is 0/N.
  Workload shard(const std::string& which) const;

  std::vector<std::string> notes;  // What was left out or assumed.
  void note_once(const std::string& note);

 private:
  std::vector<WorkItem> items_;
};

// Why the tuner will not time a Shape, or nothing if it will.
std::optional<std::string> why_past_limits(const Problem& problem, const Shape& shape);

// Why no chip has a kernel for a Problem. Which fp8 dialect a chip has is checked once the chip is known.
std::optional<std::string> why_unsupported_everywhere(const Problem& problem);

// One rank's heads. KV heads are replicated if there are fewer than ranks. Throws InputError if they do not
// divide.
Shape divide_heads(Shape shape, int ranks);

// A CSV or JSON file, told apart by its content. Throws InputError that names the line and the cause.
Workload read_workload(const std::filesystem::path& path, const Deployment& deployment);

}  // namespace attune
