// With no check, a bad index stays within the tensors and harms no other sequence. The simulator faults on
// any access outside a buffer, and each buffer ends at its last live byte.
#include <catch2/catch.hpp>

#include <climits>
#include <cmath>

#include "tuner/verify/new_tokens.h"
#include "tuner/verify/spoiler.h"
#include "under_test.h"

namespace attune {
namespace {

constexpr std::array kIndexings = {Indexing::kOffsets, Indexing::kOffsetsAndLengths, Indexing::kLengths};
constexpr std::array kWildValues = {INT_MIN, -1, 1 << 20, INT_MAX};

// What decides how a kernel turns indices into addresses.
std::optional<Problem> addressing_of(const Problem& problem) {
  return Problem{.kv = problem.kv,
                 .page_size = std::min(problem.page_size, 2),
                 .numerics = problem.numerics,
                 .layout = problem.layout,
                 .key_mask = problem.key_mask,
                 .tree_mask = problem.tree_mask,
                 .bias = problem.bias,
                 .block_keys = std::min(problem.block_keys, 1),
                 .sparsity = problem.sparsity,
                 .second_pool = problem.second_pool};
}

void for_each_addressing(const std::function<void(const Gpu&, const Kernel&)>& test) {
  for_each_kernel(one_for_each(addressing_of), test);
  for_each_kernel(one_for_each(addressing_of, "attune_prefill"), test);
}

TEST_CASE("a wild length, offset or page id changes no other sequence's result") {
  size_t turn = 0;
  for_each_addressing([&](const Gpu& gpu, const Kernel& kernel) {
    for (Indexing indexing : kIndexings) {
      const Spoiler spoiler(kernel, indexing);
      const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 1 + static_cast<int>(++turn % 2)));
      const auto spare = [&](int sequence, const IndexArray& array, size_t index) {
        const int32_t value = kWildValues[++turn % kWildValues.size()];
        CAPTURE(indexing, array.name, index, value);
        const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
        attune_launch_args args = batch.call();
        const Buffer spoiled = Spoiler::spoil(gpu, array, index, value, args.queries, args.kv);
        plan.launch(args);
        gpu.synchronize();
        expect_right(spoiler.accuracy_of(batch, sequence));
      };
      for (const IndexArray& array : spoiler.arrays()) {
        spare(1, array, 0);
        // The batch's last row of a mask or a bias ends at its last key, short of the width.
        if (!kernel.problem.key_mask && kernel.problem.bias == BiasType::kNone)
          spare(0, array, array.entries.size() - 1);
      }
      if (kernel.problem.paged()) spare(1, spoiler.page_ids(), spoiler.entry_of(299));
    }
  });
}

TEST_CASE("an append through a bad length, offset or page id changes no other sequence's keys") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (!can_check_append(problem) || problem.window_left != kUnbounded || problem.chunk > 0)
      return std::nullopt;
    return Problem{.kv = problem.kv, .page_size = std::min(problem.page_size, 2), .layout = problem.layout};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    for (Indexing indexing : kIndexings) {
      Spoiler spoiler(kernel, indexing);
      const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
      const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 1));
      const NewTokens added(gpu, batch, spoiler.inputs, [] { return 4.0F; });
      const auto append = [&](const IndexArray& array, size_t index, int32_t value) {
        attune_append_args args = added.args;
        const Buffer spoiled = Spoiler::spoil(gpu, array, index, value, args.new_tokens, args.kv);
        must(attune_append(plan.get(), &args));
        gpu.synchronize();
      };
      for (const IndexArray& array : spoiler.arrays()) {
        CAPTURE(indexing, array.name);
        for (int32_t value : kWildValues) append(array, 0, value);
        // A length that is a little too long leads to the slots of the second sequence.
        if (array.entries.size() == 2) {
          for (int excess = 1; excess < 48; excess += 3) append(array, 0, array.entries[0] + excess);
        }
        must(attune_append(plan.get(), &added.args));
        plan.launch(batch.call());
        gpu.synchronize();
        expect_right(spoiler.accuracy_of(batch, 1));
      }
      if (!kernel.problem.paged()) continue;
      const std::string before = cache_bytes(gpu, kernel.problem, batch);
      for (int32_t id : {-1, static_cast<int32_t>(added.args.kv.pages), INT_MAX})
        append(spoiler.page_ids(), spoiler.entry_of(299), id);
      CHECK((cache_bytes(gpu, kernel.problem, batch) == before));
    }
  });
}

TEST_CASE("dropping the keys that do not fit moves no query") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (!problem.causal || problem.corner == Corner::kTopLeft || problem.key_mask) return std::nullopt;
    return Problem{.kv = problem.kv, .numerics = problem.numerics, .tree_mask = problem.tree_mask};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    // The last two of four queries stand past the room, and the first two see only keys within it.
    const int room = 3 * std::max(page_size_of(kernel.problem, {}), 16);
    Inputs inputs(kernel.problem, 2, 1, {{4, room + 2}});
    inputs.randomize(3);
    const DeviceBatch batch(gpu, inputs, {.kv_indexing = Indexing::kLengths});
    attune_launch_args args = batch.call();
    if (kernel.problem.paged()) {
      args.kv.page_ids_size = room / batch.layout().problem.page_size;
    } else {
      args.kv.sequences.tokens = room;
    }
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1));
    plan.launch(args);
    gpu.synchronize();
    Results results = batch.read_all();
    std::erase_if(results, [](const auto& result) { return result.first.position >= 2; });
    expect_right(compare(inputs, results));
  });
}

TEST_CASE("no key is read past the width of the key mask or the bias") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (!problem.key_mask && problem.bias == BiasType::kNone) return std::nullopt;
    return Problem{.key_mask = problem.key_mask, .bias = problem.bias};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    // K and V have room for the longer sequence, but the call has the shorter one's masks and bias.
    Inputs narrow(kernel.problem, 1, 1, {{1, 20}}), wide(kernel.problem, 1, 1, {{1, 600}});
    narrow.randomize(4);
    const DeviceBatch masks(gpu, narrow, {}), keys(gpu, wide, {});
    attune_launch_args args = masks.call();
    args.kv = keys.call().kv;
    args.mask_width = 20;
    const ApiPlan plan(gpu, kernel, desc_for(keys.layout(), 1));
    plan.launch(args);
    CHECK_NOTHROW(gpu.synchronize());
    const ApiPlan checking(gpu, kernel, desc_for(keys.layout(), 1, ATTUNE_OPTION_CHECK_INDICES));
    checking.launch(args);
    CHECK(checking.check_result(1) == ATTUNE_BAD_INDEX);
    CHECK_THAT(attune_last_error(), Catch::Contains("the number of keys is 600, and must be from 0 to 20"));
  });
}

TEST_CASE("a sequence whose bits lie outside the tree mask sees no key") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    return problem.tree_mask && !problem.sinks ? std::optional(Problem{.kv = problem.kv}) : std::nullopt;
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(kernel, Indexing::kOffsets);
    for (int bad : {-1, 4, INT_MAX}) {
      const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
      attune_launch_args args = batch.call();
      const Buffer offsets = Buffer::holding(gpu, std::vector{bad, 75});
      args.tree_mask_offsets = pointer_to<int32_t>(offsets.address());
      args.tree_mask_bytes = 75 + 3;  // Those of the two sequences.
      const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 2));
      plan.launch(args);
      gpu.synchronize();
      CHECK(batch.read_all().at({}).lse == -INFINITY);
      expect_right(spoiler.accuracy_of(batch, 1));
    }
  });
}

}  // namespace
}  // namespace attune
