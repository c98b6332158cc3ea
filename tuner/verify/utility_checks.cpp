#include "tuner/verify/utility_checks.h"

#include <cmath>
#include <random>

#include "tuner/verify/cases.h"
#include "tuner/verify/new_tokens.h"
#include "tuner/verify/spoiler.h"

namespace attune {

std::string append_failure(const Gpu& gpu, const Kernel& kernel) {
  std::mt19937 random(kernel.problem.head_dim);
  // From below fp8's least value to above its greatest.
  const auto draw = [&] {
    return std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 26) - 14);
  };
  std::vector<Case> cases = edge_cases(kernel);
  cases.resize(4);
  for (Case& spec : cases) {
    for (Lengths& length : spec.lengths) length.q = std::min({length.q, length.kv, 19});
    Inputs inputs = make_inputs(kernel, spec);
    const DeviceBatch batch(gpu, inputs, spec.placement);
    const bool checked = spec.seed % 2 == 0;
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1, checked ? ATTUNE_OPTION_CHECK_INDICES : 0));
    const NewTokens added(gpu, batch, inputs, draw);
    const attune_append_args args = plan.with_workspace(added.args);
    must(attune_append(plan.get(), &args));
    if (checked) must(plan.check_result(args.batch));
    if (cache_bytes(gpu, kernel.problem, batch) !=
        cache_bytes(gpu, kernel.problem, DeviceBatch(gpu, inputs, spec.placement)))
      return to_string(spec) + ": the cache holds other bytes than it should";
  }
  return "";
}

Partial merged(const Gpu& gpu, const Kernel& kernel, const Shape& shape, const Partial& a, const Partial& b,
               bool in_place) {
  Problem problem = kernel.problem;
  if (problem.paged() && problem.page_size == kAnyPageSize) problem.page_size = 16;
  const DataType dtype = problem.output_dtype();
  const ApiPlan plan(gpu, kernel, plan_desc(problem, {1, shape.heads_q, 1, 1, 1}));
  const Buffer o_a = Buffer::holding(gpu, encoded(dtype, a.o)),
               o_b = Buffer::holding(gpu, encoded(dtype, b.o));
  const Buffer lse_a = Buffer::holding(gpu, a.lse), lse_b = Buffer::holding(gpu, b.lse);
  const Buffer new_o(gpu, o_a.size_bytes()), new_lse(gpu, lse_a.size_bytes());
  const Buffer &o = in_place ? o_a : new_o, &lse = in_place ? lse_b : new_lse;
  const int64_t row_bytes = problem.head_dim_v * int64_t{2}, tokens = shape.seqlen_q,
                rows = tokens * shape.heads_q;
  const auto tensor = [&](const Buffer& of) {
    return attune_tensor{of.pointer(), rows * row_bytes, row_bytes, tokens * row_bytes};
  };
  const auto floats = [&](const Buffer& of) {
    return attune_lse{pointer_to<float>(of.address()), rows * 4, tokens * 4};
  };
  const attune_merge_args args{sizeof(args),  nullptr,     shape.batch,   shape.seqlen_q, tensor(o_a),
                               floats(lse_a), tensor(o_b), floats(lse_b), tensor(o),      floats(lse)};
  must(attune_merge(plan.get(), &args));
  Partial result{.lse = contents<float>(gpu, lse)};
  for (uint16_t bits : contents<uint16_t>(gpu, o)) result.o.push_back(decode(dtype, bits));
  return result;
}

std::string merge_failure(const Gpu& gpu, const Kernel& kernel) {
  const Shape shape{2, 3, 1, 7};
  const size_t rows = size_t{2} * 3 * 7, channels = kernel.problem.head_dim_v;
  const DataType dtype = kernel.problem.output_dtype();
  std::mt19937 random(channels);
  std::normal_distribution<float> normal;
  Partial a, b;
  for (Partial* part : {&a, &b}) {
    for (size_t row = 0; row < rows; ++row)
      part->lse.push_back(normal(random) * (row % 5 == 0 ? 300.0F : 2.0F));
    for (size_t at = 0; at < rows * channels; ++at) part->o.push_back(round_to(dtype, normal(random)));
  }
  const double half_ulp = dtype == DataType::kBf16 ? 0x1p-8 : 0x1p-11;
  for (bool in_place : {false, true}) {
    const Partial result = merged(gpu, kernel, shape, a, b, in_place);
    for (size_t at = 0; at < rows * channels; ++at) {
      const size_t row = at / channels;
      const double larger = std::max(a.lse[row], b.lse[row]);
      const double weight_a = std::exp(a.lse[row] - larger), weight_b = std::exp(b.lse[row] - larger);
      const double o = (weight_a * a.o[at] + weight_b * b.o[at]) / (weight_a + weight_b);
      const double lse = larger + std::log(weight_a + weight_b);
      if (std::abs(result.o[at] - o) <= half_ulp * std::abs(o) + 1e-5 &&
          std::abs(result.lse[row] - lse) <= std::max(1e-6 * std::abs(lse), 1e-5))
        continue;
      return "row " + std::to_string(row) + " has " + std::to_string(result.o[at]) + " for " +
             std::to_string(o) + ", and an LSE of " + std::to_string(result.lse[row]) + " for " +
             std::to_string(lse);
    }
  }
  return "";
}

std::string index_check_failure(const Gpu& gpu, const Kernel& kernel) {
  Spoiler spoiler(kernel, Indexing::kOffsets);
  // The spoiler's copies of the lists are those that it began with.
  if (!kernel.problem.lists_tokens()) draw_feature_values(spoiler.inputs, Descales::kPerKvHead, 1);
  const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 2, ATTUNE_OPTION_CHECK_INDICES));
  const DeviceBatch sound(gpu, spoiler.inputs, spoiler.placement);
  plan.launch(sound.call());
  must(plan.check_result(2));
  if (const Accuracy accuracy = compare(spoiler.inputs, sound.read_all()); !accuracy.passed())
    return "with sound indices, " + accuracy.failure;

  std::vector<std::pair<IndexArray, int>> entries = {{spoiler.arrays().front(), 0}};
  if (kernel.problem.paged()) entries.emplace_back(spoiler.page_ids(), spoiler.entry_of(299));
  for (const auto& [array, entry] : entries) {
    const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
    attune_launch_args args = batch.call();
    // A token list may have negative entries.
    const bool is_slot = kernel.problem.lists_tokens() && array.name == spoiler.page_ids().name;
    const auto bad = is_slot ? static_cast<int32_t>(args.kv.pages * spoiler.layout.problem.page_size) : -7;
    const Buffer spoiled = Spoiler::spoil(gpu, array, entry, bad, args.queries, args.kv);
    plan.launch(args);
    const attune_status status = plan.check_result(2);
    if (status == ATTUNE_OK) return "it takes " + std::to_string(bad) + " for " + array.name;
    if (status != ATTUNE_BAD_INDEX) must(status);
    if (!std::isnan(batch.read_all().at({}).lse)) return "a sequence with a bad index was not skipped";
    if (const Accuracy accuracy = spoiler.accuracy_of(batch, 1); !accuracy.passed())
      return "beside a sequence with a bad index, " + accuracy.failure;
  }
  return "";
}

}  // namespace attune
