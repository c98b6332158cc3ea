// What only score and mask functions, block maps and lists can get wrong. The other tests run their kernels
// too.
#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>

#include "spelled_built_ins.h"
#include "tuner/verify/invariance.h"
#include "tuner/verify/spoiler.h"
#include "under_test.h"

namespace attune {
namespace {

TEST_CASE("softcap and causal as functions agree with the built-in features") {
  for_each_kernel(spells_built_ins, [](const Gpu& gpu, const Kernel& kernel) {
    const auto [spelled, built_in] = spelled_and_built_in(kernel);
    for (int splits : {1, 3}) expect_right(compare(built_in, run(gpu, kernel, spelled, {}, splits)));
  });
}

TEST_CASE("a function of p and k gives the same bits in prefill and decode, with a block map or without") {
  const auto wanted = [](const Kernel& kernel) {
    return kernel.problem.invariant() && kernel.problem.mask_mod;
  };
  for_each_family(wanted, [](const Gpu& gpu, std::span<const Kernel> family) {
    constexpr int kTokens = 600;
    REQUIRE(std::ranges::any_of(family, [](const Kernel& kernel) { return kernel.problem.has_block_map(); }));
    const Kernel& first = *std::ranges::find_if(
        family, [](const Kernel& kernel) { return !is_decode(kernel) && !kernel.problem.has_block_map(); });
    const Standard standard(gpu, first, make_subject(first.problem, 1, 1, {kTokens, kTokens}, 1));
    for (const Kernel& kernel : family) {
      INFO(to_string(kernel.problem) << " " << kernel.schedule);
      const Presentation decodes{.pieces = {{63, 64}, {300, 303}, {kTokens - 1, kTokens}}, .splits = 2};
      const auto difference =
          standard.difference(gpu, kernel, is_decode(kernel) ? decodes : whole(standard.subject()));
      CHECK(difference.value_or("").empty());
    }
  });
}

TEST_CASE("a long sequence has more blocks or listed pages than a wave has bits for") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    if (problem.head_dim > 64 || (!problem.has_block_map() && !problem.lists_pages())) return std::nullopt;
    return Problem{.sink_tokens = problem.lists_pages() ? problem.sink_tokens : 0,
                   .sparsity = problem.sparsity};
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 1, 1, {{1, 2100 * kernel.keys_per_block + 7}});
    inputs.randomize(1);
    draw_feature_values(inputs, Descales::kAbsent, 1);
    // A few in a hundred stay, and the last.
    const bool lists = kernel.problem.lists_pages();
    const int size = lists ? kernel.problem.page_size : kernel.problem.block_keys;
    const int count = inputs.shape().seqlen_kv / size + 1;
    HostArray& chosen = lists ? inputs.page_lists = {expr::Element::kI32, {1, 1, count}, -1}
                              : inputs.functions.block_map = {expr::Element::kU8, {1, 1, 1, count}, 0};
    for (int index = count - 1; index >= 0; index -= 97) chosen.values[index] = lists ? index : 1 + index % 2;
    // With so long a list the sink tokens and the window's first key must be finite, and unlisted ones are
    // not.
    if (lists && kernel.problem.sink_tokens > 0) {
      for (int page : {0, (inputs.shape().seqlen_kv - 1 - kernel.problem.window_left) / size})
        chosen.values[page] = page;
    }
    expect_right(compare(inputs, run(gpu, kernel, inputs, {}, 3)));
  });
}

TEST_CASE("a wild length of a second list changes no other sequence's result") {
  const auto wanted = [](const Kernel& kernel) { return kernel.problem.has_second_pool(); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(kernel, Indexing::kLengths);
    const ApiPlan plan(gpu, kernel, desc_for(spoiler.layout, 2));
    for (int32_t wild : {-1, INT32_MAX}) {
      const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
      const Buffer lengths = Buffer::holding(gpu, std::vector{spoiler.layout.second_lengths[0], wild});
      attune_launch_args args = batch.call();
      args.second_pool.seq_lens = pointer_to<int32_t>(lengths.address());
      plan.launch(args);
      gpu.synchronize();
      expect_right(spoiler.accuracy_of(batch, 0));
    }
  });
}

TEST_CASE("the check names a bad length or slot of a second list, and skips only its sequence") {
  const auto wanted = [](const Kernel& kernel) { return kernel.problem.has_second_pool(); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Spoiler spoiler(kernel, Indexing::kLengths);
    const Layout& layout = spoiler.layout;
    const ApiPlan plan(gpu, kernel, desc_for(layout, 2, ATTUNE_OPTION_CHECK_INDICES));
    const auto expect = [&](const int32_t* attune_second_pool::* field, std::vector<int32_t> entries,
                            size_t index, int64_t value, const std::string& name, int64_t most) {
      entries.at(index) = static_cast<int32_t>(value);
      const DeviceBatch batch(gpu, spoiler.inputs, spoiler.placement);
      const Buffer spoiled = Buffer::holding(gpu, entries);
      attune_launch_args args = batch.call();
      args.second_pool.*field = pointer_to<int32_t>(spoiled.address());
      plan.launch(args);
      CHECK(plan.check_result(2) == ATTUNE_BAD_INDEX);
      CHECK_THAT(attune_last_error(),
                 Catch::Contains("sequence 1: " + name + " of its second list is " + std::to_string(value) +
                                 ", and must be from 0 to " + std::to_string(most)));
      CHECK(std::isnan(batch.read_all().at({.sequence = 1}).lse));
      expect_right(spoiler.accuracy_of(batch, 0));
    };
    const attune_second_pool& pool = layout.call.second_pool;
    for (const int64_t length : {int64_t{-1}, pool.slots_size + 1})
      expect(&attune_second_pool::seq_lens, layout.second_lengths, 1, length, "the length", pool.slots_size);
    const int64_t slots = pool.pages * pool.page_size;
    const int last = layout.second_lengths[1] - 1;
    expect(&attune_second_pool::slots, layout.second_lists, pool.slots_stride_bytes / sizeof(int32_t) + last,
           slots, "the entry [" + std::to_string(last) + "]", slots - 1);
  });
}

TEST_CASE("// and % of floats follow Python, though the quotient rounds to a whole number") {
  const auto wanted = [](const Kernel& kernel) {
    return kernel.problem.score_mod.text().find("//f0") != std::string::npos;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    for (const float divisor : {0.1F, -0.1F, 0.3F, 2.0F}) {
      CAPTURE(divisor);
      Inputs inputs(kernel.problem, 1, 1, {{3, 100}});
      inputs.randomize(1);
      inputs.functions.floats[0] = divisor;
      expect_right(compare(inputs, run(gpu, kernel, inputs, {}, 1)));
    }
  });
}

TEST_CASE("the check reports a listed slot past either pool, and no negative one") {
  const auto kind_of = [](const Problem& problem) -> std::optional<Problem> {
    return problem.lists_tokens() ? std::optional(Problem{.second_pool = problem.second_pool}) : std::nullopt;
  };
  for_each_kernel(one_for_each(kind_of), [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 2, 1, {{1, 300}, {1, 20}});
    inputs.randomize(1);
    for (int key : {0, 299}) {
      std::ranges::fill(inputs.key_mask(0), 1);
      std::ranges::fill(inputs.key_mask(0).subspan(std::max(key - 9, 0), 10), 0);
      for (bool overruns : {false, true}) {
        CAPTURE(key, overruns);
        const DeviceBatch batch(gpu, inputs, {.overruns = overruns});
        const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1, ATTUNE_OPTION_CHECK_INDICES));
        plan.launch(batch.call());
        CHECK(plan.check_result(2) == (overruns ? ATTUNE_BAD_INDEX : ATTUNE_OK));
        if (!overruns) expect_right(compare(inputs, batch.read_all()));
      }
    }
  });
}

}  // namespace
}  // namespace attune
