#include "plans.h"

#include <bit>
#include <cstring>
#include <tuple>

#include "core/integer.h"
#include "functions.h"
#include "runtime/private_api.h"
#include "sparse.h"

namespace attune::binding {
namespace {

constexpr int32_t kNoBound = -1;

int32_t code_of(Dtype dtype) { return static_cast<int32_t>(dtype); }
int32_t bit(bool set, int32_t value) { return set ? value : 0; }

int32_t window_side(std::optional<int64_t> side) {
  constexpr int64_t kWidest = 1 << 29;  // No sequence is as long, so a wider one hides nothing.
  return side && *side >= 0 && *side <= kWidest ? static_cast<int32_t>(*side) : kNoBound;
}

void describe_masks(const Options& options, attune_plan_desc& desc) {
  const int32_t left = window_side(options.window_left), right = window_side(options.window_right);
  const bool windowed = left != kNoBound || right != kNoBound;
  desc.mask = bit(options.causal, ATTUNE_MASK_CAUSAL) | bit(windowed, ATTUNE_MASK_WINDOW) |
              bit(options.top_left, ATTUNE_MASK_TOP_LEFT) |
              bit(options.key_mask.has_value(), ATTUNE_MASK_KEYS) |
              bit(options.tree_mask.has_value(), ATTUNE_MASK_TREE);
  desc.window_left = bit(windowed, left);
  desc.window_right = bit(windowed, right);
  desc.sink_tokens = int32("sink_tokens", options.sink_tokens.value_or(0));
  desc.chunk = int32("chunk", options.chunk.value_or(0));
}

void describe_scores(const Options& options, attune_plan_desc& desc) {
  desc.score = options.scalar_bits | bit(options.alibi_slopes.has_value(), ATTUNE_SCORE_ALIBI) |
               bit(options.sinks.has_value(), ATTUNE_SCORE_SINKS);
  if (!options.bias) return;
  const Dtype dtype = options.bias->dtype;
  desc.bias_dtype = dtype == Dtype::kOther || dtype > Dtype::kFp32 ? ATTUNE_DTYPE_FP32 : code_of(dtype);
}

// Up to three significant bits, so that lengths which grow in each step share few plans.
attune_plan_desc with_rounded_bounds(attune_plan_desc desc) {
  for (int32_t* bound : {&desc.max_batch, &desc.max_seqlen_q, &desc.max_seqlen_kv, &desc.max_tokens_q}) {
    const int64_t step = std::max(std::bit_floor(static_cast<uint32_t>(*bound)) / 4, 1U);
    *bound = static_cast<int32_t>(std::min<int64_t>(round_up(int64_t{*bound}, step), INT32_MAX));
  }
  return desc;
}

nb::object ask(nb::handle function, nb::handle device, const attune_plan_desc& desc) {
  return "attune._plans"_module.attr(function)(device, to_bytes(desc));
}

int32_t output_code(const attune_plan_desc& desc) {
  return desc.dtype == ATTUNE_DTYPE_FP16 ? ATTUNE_DTYPE_FP16 : ATTUNE_DTYPE_BF16;
}

}  // namespace

LoadedPack::LoadedPack(const char* device, const nb::bytes& path, uintptr_t stream) {
  const attune_context_desc desc{.struct_size = sizeof(desc),
                                 .device = device,
                                 .pack_path = path.c_str(),
                                 .stream = reinterpret_cast<void*>(stream)};
  check(unlocked(attune_context_create, &desc, &handle));
  check(unlocked(attune_context_warm_up, handle, desc.stream));
}

KernelPlan::KernelPlan(const LoadedPack& pack, const nb::bytes& description)
    : context(pack.handle), desc(from_bytes(description)) {
  check(unlocked(attune_plan_create, pack.handle, &desc, &handle));
  check(attune_plan_get_info(handle, &info));
}

bool KernelPlan::merges_like(const attune_plan_desc& other) const {
  const auto rows = [](const attune_plan_desc& of) {
    return std::tuple(output_code(of), of.heads_q, of.head_dim_v);
  };
  return (desc.options & ATTUNE_OPTION_BACKWARD) == 0 && rows(desc) == rows(other);
}

bool KernelPlan::appends_like(const attune_plan_desc& other) const {
  const auto cache = [](const attune_plan_desc& of) {
    const bool holds_values = (of.options & ATTUNE_OPTION_V_IN_K) != 0;
    return std::tuple(output_code(of), of.kv_dtype != 0 ? of.kv_dtype : of.dtype, of.kv, of.page_size,
                      of.heads_kv, of.head_dim, holds_values ? 0 : of.head_dim_v);
  };
  return (desc.options & (ATTUNE_OPTION_BACKWARD | ATTUNE_OPTION_CHECK_INDICES)) == 0 &&
         desc.sparse != ATTUNE_SPARSE_TOKENS && cache(desc) == cache(other) && appends_by_slot(handle);
}

nb::bytes to_bytes(const attune_plan_desc& desc) {
  static_assert(std::has_unique_object_representations_v<attune_plan_desc>);
  return nb::bytes(&desc, sizeof(desc));
}

attune_plan_desc from_bytes(const nb::bytes& description) {
  attune_plan_desc desc;
  require(description.size() == sizeof(desc), "these bytes describe no plan");
  std::memcpy(&desc, description.data(), sizeof(desc));
  return desc;
}

int32_t int32(const char* name, int64_t value) {
  if (value >= 0 && value <= INT32_MAX) return static_cast<int32_t>(value);
  refuse(std::string(name) + " must be from 0 to 2**31 - 1, not " + std::to_string(value));
}

bool will_check(nb::handle device) {
  return is_true(setting("check_indices"_name)) &&
         is_true("attune._index_check"_module.attr("can_check")(device));
}

attune_plan_desc describe_cache(Dtype queries, Dtype cache, int64_t channels, const Keys& keys) {
  // Vectorized pages are never padded, so the library refuses the head sizes that would need it.
  const auto head_size = [&](int64_t given) {
    return int32("the head size", keys.storage == ATTUNE_KV_VECTORIZED ? given : kernel_channels(given));
  };
  const int32_t heads = int32("the number of heads", keys.heads);
  return {.struct_size = sizeof(attune_plan_desc),
          .dtype = code_of(queries),
          .kv_dtype = bit(cache != queries, code_of(cache)),
          .head_dim = head_size(channels),
          .head_dim_v = head_size(keys.value_channels),
          .heads_q = heads,
          .heads_kv = heads,
          .kv = keys.storage,
          .page_size = keys.storage == ATTUNE_KV_PACKED ? 0 : int32("the page size", keys.tokens),
          .options = bit(keys.hold_values, ATTUNE_OPTION_V_IN_K),
          .max_batch = 1,
          .max_seqlen_q = 1,
          .max_seqlen_kv = 1};
}

attune_plan_desc describe(const Inputs& inputs, Mode mode) {
  const auto bound = [](const char* name, int64_t size) { return int32(name, std::max<int64_t>(size, 1)); };
  const Options& options = inputs.options;
  const Queries& queries = inputs.queries;
  attune_plan_desc desc = describe_cache(inputs.q.dtype, inputs.k.dtype, queries.channels, inputs.keys);
  desc.heads_q = int32("the number of heads", queries.heads);
  describe_masks(options, desc);
  describe_scores(options, desc);
  desc.numerics = mode.invariant ? ATTUNE_NUMERICS_INVARIANT : ATTUNE_NUMERICS_FAST;
  desc.options |= bit(options.starts_k.has_value(), ATTUNE_OPTION_KV_STARTS) |
                  bit(mode.backward, ATTUNE_OPTION_BACKWARD) |
                  bit(mode.checks_indices, ATTUNE_OPTION_CHECK_INDICES);
  desc.max_batch = bound("the batch", queries.batch);
  desc.max_seqlen_q = bound("the longest query", queries.longest);
  desc.max_seqlen_kv = bound("the longest sequence", inputs.keys.longest);
  desc.max_tokens_q = inputs.q.rank() == 3 ? bound("the number of queries", queries.tokens) : 0;
  desc.splits = mode.backward ? 0 : int32("the number of splits", options.splits.value_or(0));
  describe_functions(options, desc);
  describe_sparse(inputs, desc);
  return desc;
}

nb::object find_plan(nb::handle device, const Inputs& inputs, Mode mode) {
  const attune_plan_desc exact = describe(inputs, mode);
  try {
    if (!mode.checks_indices) return ask("plan_for"_name, device, with_rounded_bounds(exact));
  } catch (const nb::python_error& error) {
    // Rounded bounds may pass a limit that the real sizes keep, and an error must give the real sizes.
    if (!error.matches(PyExc_ValueError)) throw;
  }
  return ask("plan_for"_name, device, exact);
}

nb::object find_merging_plan(nb::handle device, const attune_plan_desc& desc) {
  return ask("merging_plan"_name, device, desc);
}

nb::object find_appending_plan(nb::handle device, const attune_plan_desc& desc) {
  return ask("appending_plan"_name, device, desc);
}

}  // namespace attune::binding
