#include "runtime/feature_arguments.h"

#include <algorithm>
#include <numeric>

#include "runtime/errors.h"

namespace attune {
namespace {

constexpr std::array<const char*, expr::kMaxTensors> kTensorNames = {
    "the captured tensor t0", "the captured tensor t1", "the captured tensor t2", "the captured tensor t3",
    "the captured tensor t4", "the captured tensor t5", "the captured tensor t6", "the captured tensor t7"};

Presence required_if(bool has_feature) { return has_feature ? Presence::kRequired : Presence::kRefused; }

ArrayArg indexed_array(const char* name, const attune_array& array, Presence presence, int rank,
                       int element_bytes) {
  const int64_t strides = std::accumulate(std::begin(array.strides_bytes), std::end(array.strides_bytes),
                                          int64_t{0}, std::bit_or());
  ArrayArg arg{.address = array_arg(name, array.data, presence, element_bytes, strides)};
  if (arg.address == 0) return arg;
  double last_axes_bytes = 0;
  for (int axis = 0; axis < expr::kMaxRank; ++axis) {
    const int64_t size = array.sizes[axis];
    if (axis >= rank) {
      require(size == 0 && array.strides_bytes[axis] == 0, name, "has more axes than the plan reads");
      continue;
    }
    require(size > 0 && size <= INT32_MAX, name,
            "needs from 1 to 2^31 - 1 elements on each axis that is read");
    arg.sizes[axis] = static_cast<int32_t>(size);
    arg.stride_bytes[axis] = size == 1 ? 0 : array.strides_bytes[axis];
    if (axis >= rank - 2)
      last_axes_bytes += static_cast<double>(size - 1) * static_cast<double>(arg.stride_bytes[axis]);
  }
  require(last_axes_bytes + element_bytes <= UINT32_MAX, name, "spans 4 GiB or more in its last two axes");
  return arg;
}

void bind_captures(const Description& plan, const attune_captures& given, FeatureArgs& args) {
  for (int number = 0; number < expr::kMaxTensors; ++number) {
    const auto& tensor = plan.captures.tensors[number];
    args.tensors[number] =
        indexed_array(kTensorNames[number], given.tensors[number], required_if(tensor.has_value()),
                      tensor ? tensor->rank : 0, tensor ? element_bytes(tensor->element) : 1);
  }
  std::ranges::copy(given.floats, args.floats.begin());
  std::ranges::copy(given.ints, args.ints.begin());
  const bool has_scalars = args.floats != decltype(args.floats){} || args.ints != decltype(args.ints){};
  require(!has_scalars || plan.has_functions, "a captured scalar",
          "has no meaning without score_mod or mask_mod");
}

// An axis is shared, or has an element for each of `count`.
void require_axis(const char* name, const ArrayArg& array, int axis, int count, const char* cause) {
  require(array.address == 0 || array.sizes[axis] == 1 || array.sizes[axis] >= count, name, cause);
}

void bind_maps(const Description& plan, const Call& call, FeatureArgs& args) {
  const auto presence = [&](bool has_feature) {
    return has_feature ? required_unless(call.q.data == nullptr || call.kv.k.data == nullptr)
                       : Presence::kRefused;
  };
  args.block_map = indexed_array("block_map", call.block_map, presence(plan.problem.has_block_map()), 4, 1);
  require_axis("block_map", args.block_map, 0, call.batch, "has fewer sequences than the batch");
  require_axis("block_map", args.block_map, 1, plan.bounds.heads_q, "has fewer heads than the queries");
  args.page_lists =
      indexed_array("page_lists", call.page_lists, presence(plan.problem.lists_pages()), 3, sizeof(int32_t));
  require_axis("page_lists", args.page_lists, 0, call.batch, "has fewer sequences than the batch");
  require_axis("page_lists", args.page_lists, 1, plan.bounds.heads_kv, "has fewer heads than the keys");
  require(int64_t{args.page_lists.sizes[2]} * plan.problem.page_size <= kMaxSeqlen, "page_lists",
          "has over 2^30 keys in a list");
}

PoolArg pool_arg(const char* name, const Problem& problem, const attune_tensor& k, int64_t pages,
                 int64_t page_size) {
  require(pages <= INT32_MAX / page_size, name, "has 2^31 slots or more");
  require(!problem.has_records() || page_size == 1 || k.data == nullptr ||
              k.token_stride_bytes >= layout_of(problem.record).row_bytes,
          name, "has a token stride that is less than its records' size");
  return {.k = {reinterpret_cast<uint64_t>(k.data), k.token_stride_bytes, k.head_stride_bytes,
                k.outer_stride_bytes},
          .slots = static_cast<int32_t>(pages * page_size),
          .page_size = static_cast<int32_t>(page_size),
          .by_page_size = DivisorArg::of(page_size)};
}

void bind_second_pool(const Problem& problem, const Call& call, FeatureArgs& args) {
  const attune_second_pool& pool = call.second_pool;
  const bool has_pool = problem.has_second_pool();
  const auto presence = [&](bool is_empty) {
    return has_pool ? required_unless(is_empty) : Presence::kRefused;
  };
  array_arg("second_pool.k", pool.k.data, presence(pool.pages == 0), kv_alignment_bytes(problem),
            pool.k.outer_stride_bytes | pool.k.token_stride_bytes | pool.k.head_stride_bytes);
  args.second_list =
      array_arg("second_pool.slots", pool.slots, presence(pool.slots_size == 0 || call.batch == 0),
                sizeof(int32_t), pool.slots_stride_bytes);
  args.second_lengths = array_arg("second_pool.seq_lens", pool.seq_lens,
                                  has_pool ? Presence::kOptional : Presence::kRefused, sizeof(int32_t));
  if (!has_pool) {
    require((pool.pages | pool.page_size | pool.slots_size) == 0, "second_pool",
            "needs the plan's second_kv_dtype");
    return;
  }
  require(pool.pages > 0 || (pool.pages == 0 && pool.k.data == nullptr), "second_pool.pages",
          "must be positive, or 0 with a null k");
  require(pool.page_size > 0 && pool.page_size <= kMaxPageSize, "second_pool.page_size",
          "must be from 1 to 2^24");
  require(pool.slots_size >= 0 && pool.slots_size <= kMaxSeqlen / 2, "second_pool.slots_size",
          "must be from 0 to 2^29");
  require(pool.slots_size > 0 || pool.slots == nullptr, "second_pool.slots_size",
          "is 0, but its array is not null");
  require(pool.k.token_stride_bytes <= kMaxKvTokenStrideBytes, "the token stride of second_pool.k",
          "is over 32 MiB");
  args.second_pool = pool_arg("second_pool", problem, pool.k, pool.pages, pool.page_size);
  args.second_list_stride_bytes = pool.slots_stride_bytes;
  args.second_list_size = static_cast<int32_t>(pool.slots_size);
}

HeadValuesArg largest_scores_arg(const Description& plan, const Call& call) {
  const attune_lse& scores = call.largest_scores;
  const Presence presence = plan.problem.largest_scores
                                ? required_unless(call.q.data == nullptr || call.batch == 0)
                                : Presence::kRefused;
  const uint64_t address = array_arg("largest_scores", scores.data, presence, sizeof(float),
                                     scores.batch_stride_bytes | scores.head_stride_bytes);
  const bool is_packed = call.queries.cu_seqlens != nullptr;
  require(!is_packed || scores.batch_stride_bytes == 0, "largest_scores",
          "is packed, so its batch stride must be 0");
  require(address == 0 || ((is_packed || call.batch <= 1 || scores.batch_stride_bytes != 0) &&
                           (plan.bounds.heads_q == 1 || scores.head_stride_bytes != 0)),
          "largest_scores", "has a stride of 0, so its rows would overwrite each other");
  return {address, scores.batch_stride_bytes, scores.head_stride_bytes};
}

}  // namespace

FeatureArgs feature_args(const Description& plan, const Call& call) {
  const Problem& problem = plan.problem;
  FeatureArgs args;
  bind_captures(plan, call.captures, args);
  bind_maps(plan, call, args);
  if (problem.lists_tokens())
    args.pool = pool_arg("kv.k", problem, call.kv.k, call.kv.pages, problem.page_size);
  bind_second_pool(problem, call, args);
  args.largest_scores = largest_scores_arg(plan, call);
  return args;
}

}  // namespace attune
