// The check of indices, through the C API.
#include <catch2/catch.hpp>

#include <climits>
#include <cmath>

#include "tuner/verify/cases.h"
#include "tuner/verify/new_tokens.h"
#include "tuner/verify/spoiler.h"
#include "tuner/verify/utility_checks.h"
#include "under_test.h"

namespace attune {
namespace {

using Catch::Contains;

TEST_CASE("every form of the C API's arguments is right, and passes the check") {
  size_t turn = 0;
  for_each_kernel(one_for_each([](const Problem& problem) { return problem; }), [&](const Gpu& gpu,
                                                                                    const Kernel& kernel) {
    const std::vector<Case> cases = edge_cases(kernel);
    // Where there is a window, the last case has invalid ids behind it.
    for (const Case& spec : {cases[++turn % 3], cases.back()}) {
      INFO(to_string(spec));
      const Inputs inputs = make_inputs(kernel, spec);
      const DeviceBatch batch(gpu, inputs, spec.placement);
      const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), spec.splits, ATTUNE_OPTION_CHECK_INDICES));
      plan.launch(batch.call());
      must(plan.check_result(inputs.shape().batch));
      expect_right(compare(inputs, batch.read_all()));
    }
  });
}

TEST_CASE("a dense batch may be shorter than the plan's bound, and have all of its tokens") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 2, 1, {{3, 200}, {3, 200}, {3, 200}});
    inputs.randomize(2);
    const DeviceBatch batch(gpu, inputs,
                            {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kLengths});
    attune_plan_desc desc = desc_for(batch.layout(), 2);
    desc.max_batch = 4;
    desc.max_seqlen_q = desc.max_tokens_q = 9;
    const ApiPlan plan(gpu, kernel, desc);
    plan.launch(batch.call());
    gpu.synchronize();
    expect_right(compare(inputs, batch.read_all()));
  });
}

// `spoil` makes the first sequence's index `value`, and the check must call it `name`.
void expect_found(const Gpu& gpu, const Kernel& kernel, const Spoiler& spoiler, const std::string& name,
                  int32_t value, const std::function<Buffer(attune_launch_args&)>& spoil) {
  CAPTURE(name, value);
  const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
  attune_launch_args args = batch.call();
  const Buffer spoiled = spoil(args);
  const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 2, ATTUNE_OPTION_CHECK_INDICES));
  plan.launch(args);
  CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
  CHECK_THAT(attune_last_error(),
             Contains("sequence 0: " + name) && Contains(" is " + std::to_string(value) + ","));
  CHECK(std::isnan(batch.read_all().at({}).lse));
  expect_right(spoiler.accuracy_of(batch, 1));
}

TEST_CASE("the check names a bad length or page id, and the launch skips only its sequence") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (problem.head_dim > 64 || problem.corner == Corner::kTopLeft || problem.key_mask ||
        problem.sparsity != Sparsity::kNone)
      return std::nullopt;
    return Problem{.kv = problem.kv,
                   .page_size = std::min(problem.page_size, 1),
                   .window_left = std::min(problem.window_left, 0),
                   .sink_tokens = std::min(problem.sink_tokens, 1)};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    for (const auto& [indexing, bad] : {std::pair(Indexing::kOffsets, -7),
                                        {Indexing::kOffsetsAndLengths, INT_MAX},
                                        {Indexing::kLengths, 1 << 20}}) {
      const Spoiler spoiler(kernel, indexing);
      const auto expect = [&](const IndexArray& array, const std::string& name, int entry) {
        expect_found(gpu, kernel, spoiler, name, bad, [&](attune_launch_args& args) {
          return Spoiler::spoil(gpu, array, entry, bad, args.queries, args.kv);
        });
      };
      for (const IndexArray& array : spoiler.arrays()) expect(array, array.name, 0);
      if (!kernel.problem.paged()) continue;
      // The first key that a query sees, and the last.
      const Reach reach = reach_of(kernel.problem, {2, 300}, 0);
      for (int key : {reach.sinks.size() > 0 ? 0 : reach.window.begin, reach.window.begin, 299}) {
        const int entry = spoiler.entry_of(key);
        expect(spoiler.page_ids(), spoiler.page_ids().name + "[" + std::to_string(entry) + "]", entry);
      }
    }
  });
}

TEST_CASE("the check finds a bad offset or page id whatever the features") {
  const auto kind_of = [](const Problem& problem) {
    return hides_last_keys(problem) ? std::nullopt : std::optional(problem);
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    CHECK_THAT(index_check_failure(gpu, kernel), Catch::Equals(""));
  });
}

TEST_CASE("the check finds packed queries that run into the next sequence's") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(kernel, Indexing::kOffsetsAndLengths);
    const IndexArray lengths = spoiler.arrays()[1];
    const int one_too_many = spoiler.layout.cu_seqlens_q[1] - spoiler.layout.cu_seqlens_q[0] + 1;
    expect_found(gpu, kernel, spoiler, lengths.name, one_too_many, [&](attune_launch_args& args) {
      return Spoiler::spoil(gpu, lengths, 0, one_too_many, args.queries, args.kv);
    });
  });
}

TEST_CASE("the check keeps each sequence's bits within the tree mask") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    return problem.tree_mask ? std::optional(Problem{.kv = problem.kv}) : std::nullopt;
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(kernel, Indexing::kOffsets);
    for (int bad : {-1, 4, INT_MAX}) {
      expect_found(gpu, kernel, spoiler, "tree_mask_offsets[0]", bad, [&](attune_launch_args& args) {
        Buffer offsets = Buffer::holding(gpu, std::vector{bad, 75});
        args.tree_mask_offsets = pointer_to<int32_t>(offsets.address());
        args.tree_mask_bytes = 75 + 3;  // Those of the two sequences.
        return offsets;
      });
    }
  });
}

TEST_CASE("the check holds lengths to the plan's bounds, and stops an append through a bad page id") {
  const auto wanted = [](const Kernel& kernel) {
    return is_plain(kernel) && is_decode(kernel) && kernel.problem.head_dim == 64 &&
           kernel.problem.page_size == 16;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 1, 1, {{1, 5}, {3, 40}});
    const DeviceBatch batch(gpu, inputs, {});
    const attune_plan_desc desc = desc_for(batch.layout(), 1, ATTUNE_OPTION_CHECK_INDICES);
    for (auto bound : {&attune_plan_desc::max_seqlen_q, &attune_plan_desc::max_seqlen_kv}) {
      attune_plan_desc tight = desc;
      --(tight.*bound);
      const ApiPlan plan(gpu, kernel, tight);
      plan.launch(batch.call());
      CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
      CHECK_THAT(attune_last_error(), Contains("sequence 1: the number of") &&
                                          Contains("from 0 to " + std::to_string(tight.*bound)));
    }
    const ApiPlan plan(gpu, kernel, desc);
    const std::string before = cache_bytes(gpu, kernel.problem, batch);
    const NewTokens added(gpu, batch, inputs, [] { return 1.0F; });
    attune_append_args args = plan.with_workspace(added.args);
    const Buffer table =
        Buffer::holding(gpu, std::vector<int32_t>(batch.layout().block_table.size(), args.kv.pages));
    args.kv.page_ids = pointer_to<int32_t>(table.address());
    must(attune_append(plan.get(), &args));
    CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
    CHECK_THAT(attune_last_error(), Contains("sequence 0: the page id at [0]"));
    CHECK((cache_bytes(gpu, kernel.problem, batch) == before));
  });
}

}  // namespace
}  // namespace attune
