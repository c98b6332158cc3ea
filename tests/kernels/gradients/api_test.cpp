// The backward kernels through the C API: wild indices, the index check, and graph capture.
#include <catch2/catch.hpp>

#include <climits>
#include <set>

#include "../under_test.h"
#include "tuner/verify/gradient_accuracy.h"
#include "tuner/verify/gradient_batch.h"
#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/spoiler.h"
#include "tuner/verify/stream.h"

namespace attune {
namespace {

using Catch::Contains;

// One kernel for each way of turning indices into addresses.
KernelFilter one_for_each_addressing() {
  return [seen = std::set<std::tuple<Arch, bool, Problem>>()](const Kernel& kernel) mutable {
    const Problem& problem = kernel.problem;
    const Problem addressing{
        .key_mask = problem.key_mask, .tree_mask = problem.tree_mask, .bias = problem.bias};
    return seen.emplace(kernel.arch, kernel.spills_scores(), addressing).second;
  };
}

Gradients of_sequence(const GradientBatch& batch, const Inputs& inputs, int sequence) {
  std::vector<Row> queries = inputs.rows(), keys;
  std::erase_if(queries, [&](const Row& row) { return row.sequence != sequence; });
  keys.reserve(inputs.lengths()[sequence].kv);
  for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) keys.push_back({sequence, key, 0});
  return batch.read(queries, keys);
}

TEST_CASE("every form of the backward call is right through the C API, and passes the check") {
  for_each_kernel(one_for_each_addressing(), [](const Gpu& gpu, const Kernel& kernel) {
    const std::vector<Case> cases = edge_cases(kernel);
    for (const Case& spec : std::span(cases).first(4)) {
      INFO(to_string(spec));
      const Inputs inputs = make_inputs(kernel, spec);
      const GradientBatch batch(gpu, inputs, spec.placement, spec.gradients.value());
      const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), spec.splits, ATTUNE_OPTION_CHECK_INDICES));
      plan.backward(batch.call(), batch.gradients());
      must(plan.check_result(inputs.shape().batch));
      expect_right(compare(inputs, batch.read_all()));
    }
  });
}

// The simulator faults on any access outside a buffer, and each buffer ends at its last live byte.
TEST_CASE("a wild length keeps the backward pass within its tensors, and harms no other sequence") {
  constexpr std::array kWildValues = {INT_MIN, -1, 1 << 20, INT_MAX};
  size_t turn = 0;
  for_each_kernel(one_for_each_addressing(), [&](const Gpu& gpu, const Kernel& kernel) {
    for (Indexing indexing : {Indexing::kOffsets, Indexing::kOffsetsAndLengths, Indexing::kLengths}) {
      Spoiler spoiler(kernel, indexing);
      give_forward_results(spoiler.inputs);
      const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 1 + static_cast<int>(++turn % 2)));
      for (const IndexArray& array : spoiler.arrays()) {
        for (size_t index = 0; index < array.entries.size(); ++index) {
          // The batch's last row of a key mask ends at its last key, short of the width.
          const bool has_width = kernel.problem.key_mask || kernel.problem.bias != BiasType::kNone;
          if (index > 0 && has_width) continue;
          const int32_t value = kWildValues[++turn % kWildValues.size()];
          CAPTURE(indexing, array.name, index, value);
          const GradientBatch batch(gpu, spoiler.inputs, spoiler.placement);
          attune_launch_args args = batch.call();
          const Buffer spoiled = Spoiler::spoil(gpu, array, index, value, args.queries, args.kv);
          plan.backward(args, batch.gradients());
          gpu.synchronize();
          if (!array.name.starts_with("cu_seqlens"))
            expect_right(compare(spoiler.inputs, of_sequence(batch, spoiler.inputs, index == 0 ? 1 : 0)));
        }
      }
    }
  });
}

TEST_CASE("the check names a bad length, and the backward pass gives zeros to only its sequence") {
  for_each_kernel(one_for_each_addressing(), [](const Gpu& gpu, const Kernel& kernel) {
    for (const auto& [indexing, bad] : {std::pair(Indexing::kOffsets, -7),
                                        {Indexing::kOffsetsAndLengths, INT_MAX},
                                        {Indexing::kLengths, 1 << 20}}) {
      Spoiler spoiler(kernel, indexing);
      give_forward_results(spoiler.inputs);
      const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 2, ATTUNE_OPTION_CHECK_INDICES));
      // Without its dO, the first sequence has gradients of 0.
      Inputs skipped = spoiler.inputs;
      for (const Row& row : skipped.rows()) {
        if (row.sequence == 0) std::ranges::fill(skipped.upstream(row).d_o, 0);
      }
      for (const IndexArray& array : spoiler.arrays()) {
        CAPTURE(indexing, array.name);
        const GradientBatch batch(gpu, spoiler.inputs, spoiler.placement);
        attune_launch_args args = batch.call();
        const Buffer spoiled = Spoiler::spoil(gpu, array, 0, bad, args.queries, args.kv);
        plan.backward(args, batch.gradients());
        CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
        CHECK_THAT(attune_last_error(), Contains("sequence 0: " + array.name));
        expect_right(compare(skipped, batch.read_all()));
      }
    }
  });
}

TEST_CASE("the check reports packed sequences that share rows, which the forward pass allows") {
  for_each_kernel(one_for_each_addressing(), [](const Gpu& gpu, const Kernel& kernel) {
    Spoiler spoiler(kernel, Indexing::kOffsetsAndLengths);
    give_forward_results(spoiler.inputs);
    const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 1, ATTUNE_OPTION_CHECK_INDICES));
    const auto arrays = spoiler.arrays();
    const auto keys = std::ranges::find(arrays, "cu_seqlens[0] of the keys", &IndexArray::name);
    REQUIRE(keys != arrays.end());
    const GradientBatch batch(gpu, spoiler.inputs, spoiler.placement);
    attune_launch_args args = batch.call();
    const Buffer spoiled = Spoiler::spoil(gpu, *keys, 1, 0, args.queries, args.kv);
    plan.backward(args, batch.gradients());
    CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
    CHECK_THAT(attune_last_error(), Contains("sequence 0: seq_lens[0] of the keys"));
  });
}

TEST_CASE("a captured backward call reads dropout's seed at each replay, on a workspace that it has used") {
  // A block map may hide the only block, and then no seed changes a gradient.
  const auto wanted = [](const Kernel& kernel) {
    return kernel.problem.dropout && !kernel.problem.has_block_map();
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Case spec{.heads_q = 2, .lengths = {{20, 30}}};
    Inputs inputs = make_inputs(kernel, spec);
    const GradientBatch batch(gpu, inputs, spec.placement);
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 2));
    Buffer seed(gpu, sizeof(inputs.dropout_seed));
    const Stream stream(gpu.device());
    const DriverObject graph = stream.capture([&] {
      attune_launch_args args = batch.call();
      args.stream = stream.handle();
      args.dropout_seed = pointer_to<uint64_t>(seed.address());
      plan.backward(args, batch.gradients());
    });
    std::vector<Gradients> replays;
    for (uint64_t offset : {7, 8, 7}) {
      inputs.dropout_seed[1] = offset;
      seed.write(0, std::as_bytes(std::span(inputs.dropout_seed)));
      stream.replay(graph);
      gpu.synchronize();
      expect_right(compare(inputs, replays.emplace_back(batch.read_all())));
    }
    CHECK((replays[0] != replays[1] && replays[0] == replays[2]));
  });
}

}  // namespace
}  // namespace attune
