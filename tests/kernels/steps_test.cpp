// Serving steps: decodes, prompts and empty sequences in one call, through a work list.
#include <catch2/catch.hpp>

#include <numeric>

#include "core/feature_args.h"
#include "runtime/plan.h"
#include "tuner/verify/check.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/stream.h"
#include "tuner/verify/through_api.h"
#include "under_test.h"

namespace attune {
namespace {

void check_random_steps_of(const KernelFilter& wanted) {
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const LoadedKernel loaded(gpu.device(), kernel);
    for (uint64_t seed : seeds_for(gpu, kernel, 1))
      expect_right(check(gpu, loaded, random_step(kernel, seed)));
  });
}

// A small paged kernel of each numerics.
KernelFilter paged(const std::string& entry) {
  const auto numerics = [](const Problem& problem) -> std::optional<Problem> {
    const Problem plain{problem.dtype,     problem.head_dim,  problem.head_dim,
                        KvStorage::kPaged, problem.page_size,
                        /*causal=*/true,   problem.numerics};
    if (problem != plain || is_fp8(problem.dtype) || problem.head_dim > 128) return std::nullopt;
    return Problem{.numerics = problem.numerics};
  };
  return one_for_each(numerics, entry);
}

// The first tokens of each of the pool's sequences.
Inputs first_tokens_of(const Inputs& pool, const std::vector<Lengths>& lengths) {
  const Shape& shape = pool.shape();
  Inputs inputs(pool.problem(), shape.heads_q, shape.heads_kv, lengths);
  for (const auto& [sequence, position, head] : inputs.rows())
    std::ranges::copy(pool.q(sequence, position, head), inputs.q(sequence, position, head).begin());
  for (int sequence = 0; sequence < shape.batch; ++sequence) {
    for (int key = 0; key < lengths[sequence].kv; ++key) {
      for (int head = 0; head < shape.heads_kv; ++head) {
        std::ranges::copy(pool.k(sequence, key, head), inputs.k(sequence, key, head).begin());
        std::ranges::copy(pool.v(sequence, key, head), inputs.v(sequence, key, head).begin());
      }
    }
  }
  return inputs;
}

TEST_CASE("prefill is right on random mixed steps") { check_random_steps_of(std::not_fn(is_decode)); }
TEST_CASE("decode is right on random mixed steps") { check_random_steps_of(is_decode); }

TEST_CASE("a step with several rounds of wide pieces has every row of every head") {
  for_each_kernel(paged("attune_prefill"), [](const Gpu& gpu, const Kernel& kernel) {
    Case spec{.heads_q = 12, .heads_kv = 12, .lengths = {{1, 500}, {0, 0}}, .splits = kDefaultList};
    spec.lengths.resize(gpu.info().simulated ? 6 : 70, {kThinRows + 1, 70});
    expect_right(check(gpu, {gpu.device(), kernel}, spec));
  });
}

TEST_CASE("one graph serves steps of changing lengths, with its own list or a shared one") {
  const bool shares_list = GENERATE(false, true);
  for_each_kernel(paged("attune_prefill"), [&](const Gpu& gpu, const Kernel& kernel) {
    constexpr Lengths kMost{130, 1100};
    Inputs pool(kernel.problem, 2, 1, std::vector(4, kMost));
    pool.randomize(30);
    const DeviceBatch batch(gpu, pool,
                            {.q_indexing = Indexing::kOffsetsAndLengths, .least_bound_kv = 131072});
    attune_plan_desc desc = desc_for(batch.layout(), 0);
    desc.max_seqlen_q = 8192;
    const ApiPlan plan(gpu, kernel, desc);
    CHECK_THAT(plan.info.description, Catch::Contains("work list"));

    Buffer queries(gpu, 4 * sizeof(int32_t)), keys(gpu, 4 * sizeof(int32_t));
    const Buffer list(gpu, plan.info.work_list_bytes);
    const Stream stream(gpu.device());
    const DriverObject graph = stream.capture([&] {
      attune_launch_args args = batch.call();
      args.stream = stream.handle();
      args.queries.seq_lens = pointer_to<int32_t>(queries.address());
      args.kv.sequences.seq_lens = pointer_to<int32_t>(keys.address());
      if (shares_list) {
        plan.build_list(args, list);
        args.work_list = list.pointer();
        // An earlier layer, which leaves the list as it found it.
        attune_launch_args earlier = args;
        earlier.scale = 0;
        plan.launch(earlier);
      }
      plan.launch(args);
    });
    Dice dice(31);
    for (int step = 0; step < (gpu.info().simulated ? 3 : 30); ++step) {
      std::vector<Lengths> lengths(4);
      for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
        auto& [q, kv] = lengths[sequence];
        q = dice.pick({0, 1, 1, dice.between(2, kMost.q)});
        kv = dice.between(q, q > 1 ? 300 : kMost.kv);
        queries.write(sequence * sizeof(q), std::as_bytes(std::span(&q, 1)));
        keys.write(sequence * sizeof(kv), std::as_bytes(std::span(&kv, 1)));
      }
      CAPTURE(to_string(lengths));
      stream.replay(graph);
      gpu.synchronize();
      const Inputs inputs = first_tokens_of(pool, lengths);
      expect_right(compare(inputs, batch.read(inputs.rows())));
    }
  });
}

TEST_CASE("bounds of 16 queries and 16 keys lose none of 200 and 700") {
  const int splits = GENERATE(0, 1, 3);
  for_each_kernel(paged(GENERATE("attune_prefill", "attune_decode")),
                  [&](const Gpu& gpu, const Kernel& kernel) {
                    Inputs inputs(kernel.problem, 2, 1, {{200, 700}, {1, 600}});
                    inputs.randomize(32);
                    const DeviceBatch batch(gpu, inputs, {});
                    attune_plan_desc desc = desc_for(batch.layout(), splits);
                    desc.max_seqlen_q = desc.max_seqlen_kv = 16;
                    ApiPlan(gpu, kernel, desc).launch(batch.call());
                    gpu.synchronize();
                    expect_right(compare(inputs, batch.read_all()));
                  });
}

TEST_CASE("a caller's split count stands where the default is a list, or is refused") {
  for_each_kernel(paged("attune_decode"), [](const Gpu& gpu, const Kernel& kernel) {
    if (kernel.problem.invariant()) return;
    attune_plan_desc desc = plan_desc(kernel.problem, {128, 32, 8, 1, 32768});
    CHECK_THAT(ApiPlan(gpu, kernel, desc).info.description, Catch::Contains("work list"));
    for (int splits : {1, 8}) {
      desc.splits = splits;
      const ApiPlan plan(gpu, kernel, desc);
      CHECK(plan.info.splits == splits);
      CHECK_THAT(plan.info.description, !Catch::Contains("work list"));
    }
    desc.max_seqlen_q = 8192;
    desc.splits = 1024;
    const auto context =
        std::make_shared<Context>(Pack{.kernels = {kernel}, .defaults = {0}}, gpu.info().name, nullptr);
    CHECK_THROWS_AS(Plan(context, desc), InputError);
  });
}

TEST_CASE("a batch may have more sequences than a grid has rows") {
  for_each_kernel(paged("attune_decode"), [](const Gpu& gpu, const Kernel& kernel) {
    std::vector<Lengths> lengths(kMaxGridBatch + 600);
    for (int sequence : {0, 511, 512, kMaxGridBatch, kMaxGridBatch + 599})
      lengths[sequence] = {2, sequence % 97};
    Inputs inputs(kernel.problem, 2, 1, lengths);
    inputs.randomize(33);
    const DeviceBatch batch(gpu, inputs, {.kv_indexing = Indexing::kOffsets});
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 0));
    plan.launch(batch.call());
    gpu.synchronize();
    expect_right(compare(inputs, batch.read_all()));
  });
}

TEST_CASE("a list that was never built, or holds anything at all, leads to no byte outside the call") {
  for_each_kernel(paged("attune_prefill"), [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 2, 1, {{150, 300}, {1, 1200}, {0, 0}});
    inputs.randomize(34);
    const DeviceBatch batch(gpu, inputs, {});
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 0));
    Buffer list(gpu, plan.info.work_list_bytes);
    attune_launch_args args = batch.call();
    args.work_list = list.pointer();
    Dice dice(35);
    // One piece and one fold at a time: two that overlap would race, which does no harm but is a finding.
    for (int round = 0; round < 40; ++round) {
      std::vector<int32_t> words(list.size_bytes() / sizeof(int32_t));
      for (int32_t& word : words) word = dice.pick({0, 1, 2, dice.below(300), -1, INT32_MAX, INT32_MIN});
      words[offsetof(ListHeader<int32_t>, pieces) / 4] = words[offsetof(ListHeader<int32_t>, folds) / 4] = 1;
      list.write(0, std::as_bytes(std::span(words)));
      plan.launch(args);
      gpu.synchronize();
      CHECK_NOTHROW(batch.read_all());
    }
  });
}

TEST_CASE("a list has each tile once, shares out a long decode, and runs decodes beside prompts") {
  for_each_kernel(paged("attune_prefill"), [](const Gpu& gpu, const Kernel& kernel) {
    constexpr int kLongKeys = 100000, kGroupSize = 4, kHeadsKv = 8;
    std::vector<Lengths> lengths = {{2048, 2048}, {0, 9}, {1, kLongKeys}};
    Dice dice(36);
    const int decodes = GENERATE(60, 700);
    for (int count = 0; count < decodes; ++count) lengths.push_back({1, dice.between(1, 2000)});
    const Inputs inputs(kernel.problem, kGroupSize * kHeadsKv, kHeadsKv, lengths, std::vector<int>{});
    DeviceBatch batch(gpu, inputs, {.kv_indexing = Indexing::kOffsets});
    const std::vector<ListPiece<int32_t>> pieces =
        batch.list_for({gpu.device(), kernel}, kDefaultList).pieces;

    std::map<std::pair<int, int>, std::vector<int>> splits_of_tile;
    std::vector<int> rows(lengths.size()), wide_places;
    for (int place = 0; const ListPiece<int32_t>& piece : pieces) {
      std::vector<int>& seen = splits_of_tile[{piece.sequence, piece.first_row}];
      if (seen.empty()) rows[piece.sequence] += piece.rows;
      seen.resize(piece.splits);
      ++seen.at(piece.split);
      if (piece.sequence == 0) wide_places.push_back(place);
      ++place;
    }
    for (size_t sequence = 0; sequence < lengths.size(); ++sequence)
      REQUIRE(rows[sequence] == lengths[sequence].q * kGroupSize);
    for (const auto& [tile, seen] : splits_of_tile) REQUIRE(seen == std::vector(seen.size(), 1));

    // No piece of it is much over a compute unit's share of the step.
    const Shape shape = with_lengths({}, lengths);
    const double step_keys =
        static_cast<double>(shape.tokens_kv()) + 2048.0 * 2048 / 2 * kGroupSize / kernel.rows_per_workgroup;
    const double share_keys = step_keys * kHeadsKv / gpu.info().compute_units / kernel.workgroups_per_unit;
    CHECK(kLongKeys / static_cast<double>(splits_of_tile.at({2, 0}).size()) < 1.25 * share_keys);
    CHECK(wide_places.front() == 0);
    double keys_beside = 0;
    for (const ListPiece<int32_t>& piece : std::span(pieces).first(wide_places.back()))
      keys_beside += piece.sequence == 0 ? 0 : 1.0 * lengths[piece.sequence].kv / piece.splits;
    CHECK_THAT(keys_beside / static_cast<double>(shape.tokens_kv()), Catch::WithinAbs(0.7, 0.2));
  });
}

TEST_CASE("the check of a few rows finds their workgroups in a mix, on a grid or with a list") {
  const Shape step = with_lengths({.heads_q = 4, .heads_kv = 2}, {{0, 9}, {1, 100}, {1, 3000}, {1, 200}});
  for_each_kernel(paged("attune_decode"), [&](const Gpu& gpu, const Kernel& kernel) {
    for (int splits : {1, 4, listed(512)})
      expect_right(check_sampled(gpu, {gpu.device(), kernel}, step, splits));
  });
}

TEST_CASE("the check of a few rows takes functions, block maps and lists") {
  const auto wanted = [](const Kernel& kernel) { return takes_feature_args(kernel.problem); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Shape shape{40, 4, 1, is_decode(kernel) ? 1 : 150, 500};
    expect_right(check_sampled(gpu, {gpu.device(), kernel}, shape, 2));
  });
}

}  // namespace
}  // namespace attune
