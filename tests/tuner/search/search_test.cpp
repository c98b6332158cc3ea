#include "tuner/search/search.h"

#include <catch2/catch.hpp>

#include <cmath>
#include <random>

#include "tests/core/sample_pack.h"

namespace attune {
namespace {

// A made-up device, whose budget is counted in samples.
struct Landscape {
  Landscape() {
    for (int index = 0; index < 30; ++index) {
      kernels.push_back(sample_kernel(std::to_string(index), 16));
      space.kernels.push_back(index);
    }
    space.all_kernels = kernels;
  }

  // Kernel 17 is the fastest, at 76 splits.
  static double bowl(Candidate candidate) {
    if (is_listed(candidate.splits)) return 30;
    return 10 * (1 + 0.03 * std::abs(candidate.kernel - 17)) *
           (1 + 0.1 * std::abs(std::log2(candidate.splits / 76.0)));
  }

  Sampler sampler(const std::function<double(Candidate)>& time_us, int budget, bool repeatable = false) {
    asked.clear();
    return {[this, time_us](Candidate candidate) {
              asked.push_back(candidate);
              return time_us(candidate);
            },
            [this, budget] { return (asked.size() + 0.5) / (budget + 0.5); }, repeatable};
  }

  std::vector<Kernel> kernels;
  SearchSpace space{.shape = kSampleShape, .compute_units = 304};
  std::vector<Candidate> asked;
};

TEST_CASE_METHOD(Landscape, "through noise, a tenth of the exhaustive samples finds a winner within 2%") {
  const Candidate best = search_exhaustively(space, sampler(bowl, 0)).front().candidate;
  REQUIRE(best == Candidate{17, 76});
  const int budget = asked.size() / 10;
  double log_sum = 0;
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::normal_distribution<double> noise(1, 0.03);
    const Ranking ranking =
        search(space, sampler([&](Candidate one) { return bowl(one) * noise(random); }, budget));
    log_sum += std::log(bowl(ranking.front().candidate) / bowl(best));
    CHECK(std::ssize(asked) <= budget + 15);
  }
  CHECK(std::exp(log_sum / 20) < 1.02);
}

TEST_CASE_METHOD(Landscape, "finalists are timed afresh and in turns, so one lucky sample does not win") {
  bool lucky = true;
  const auto time_us = [&](Candidate one) {
    return one.kernel == 3 && std::exchange(lucky, false) ? 1 : bowl(one);
  };
  CHECK(search(space, sampler(time_us, 1000)).front().candidate == Candidate{17, 76});
  CHECK(std::adjacent_find(asked.end() - 20, asked.end()) == asked.end());
}

TEST_CASE_METHOD(Landscape, "on a tie the incumbent stays, and failing that a kernel that won elsewhere") {
  const auto time_of = [](double others_us) {
    return [=](Candidate one) { return one.kernel == 2 ? 10 : others_us; };
  };
  space.winners_elsewhere = {25};
  CHECK(search(space, sampler(time_of(10.05), 1000)).front().candidate.kernel == 25);
  space.incumbent = {9, 8};
  CHECK(search(space, sampler(time_of(10.05), 1000)).front().candidate == space.incumbent);
  CHECK(search(space, sampler(time_of(10.3), 1000)).front().candidate.kernel == 2);
}

TEST_CASE_METHOD(Landscape,
                 "with no budget only the baseline and the incumbent are timed, and with little the hints") {
  space.incumbent = {9, 8};
  space.hints = {{17, 76}};
  CHECK(search(space, sampler(bowl, 0)).size() == 2);
  CHECK(search(space, sampler(bowl, 5)).front().candidate == space.hints[0]);
}

TEST_CASE_METHOD(Landscape, "a hint is raised to the fewest splits that its kernel may have") {
  kernels[4].balances_splits = true;
  space.shape.seqlen_kv = 65536;
  space.hints = {{4, 1}};
  search(space, sampler(bowl, 1000));
  CHECK(asked.at(1) == Candidate{4, 2});
}

TEST_CASE_METHOD(Landscape, "a kernel that wins only when split is found, though the leader is not split") {
  const auto time_us = [](Candidate one) {
    if (is_listed(one.splits)) return 30.0;
    if (one.kernel == 17) return 5 + 20.0 / one.splits;
    return 10.0 + one.splits;
  };
  CHECK(search(space, sampler(time_us, 10000, /*repeatable=*/true)).front().candidate.kernel == 17);
}

TEST_CASE_METHOD(Landscape, "the default kernel is found, though a hint beats its default splits by far") {
  space.hints = {{5, 1}};
  const auto time_us = [](Candidate one) { return (one.kernel == 0 ? 8.0 : 10.0) * std::abs(one.splits); };
  CHECK(search(space, sampler(time_us, 10000, /*repeatable=*/true)).front().candidate == Candidate{0, 1});
}

TEST_CASE("no split is tried that would have no keys, segment or group of its own") {
  Kernel kernel = sample_kernel("any", 16);
  const auto most_splits = [&](const Shape& shape) { return split_ladder(kernel, shape, 304).back(); };
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 4096 / kernel.keys_per_block);
  kernel.problem.numerics = Numerics::kInvariant;
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 8);
  CHECK(most_splits({1, 8, 1, 1, 7168}) == 14);
  CHECK(most_splits({1, 1, 1, 4096, 32768}) == 4);
  kernel.problem = {.causal = true, .window_left = 2 * kernel.keys_per_block - 1};
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 2);
}

TEST_CASE_METHOD(Landscape, "an estimate is asked for once, and a tile that would be mostly empty never") {
  kernels[5].rows_per_workgroup = 128;
  const Ranking ranking = search(space, sampler(bowl, 1000, /*repeatable=*/true));
  CHECK(asked.size() == ranking.size());
  CHECK(std::ranges::count(asked, 5, &Candidate::kernel) == 0);
  CHECK(std::ranges::count(asked, 6, &Candidate::kernel) > 0);
}

TEST_CASE_METHOD(Landscape, "on a mix, a grid must clearly beat a list, and the more so if it is unsplit") {
  space.shape = with_lengths(kSampleShape, {{1, 8192}, {1, 300}});
  const auto winner = [&](int splits, double grid_us) {
    const auto time_us = [=](Candidate one) {
      return is_listed(one.splits) ? 10 : one.splits == splits ? grid_us : 11;
    };
    return search_exhaustively(space, sampler(time_us, 0, true)).front().candidate.splits;
  };
  CHECK(is_listed(winner(4, 9.9)));
  CHECK(winner(4, 9) == 4);
  CHECK(is_listed(winner(1, 9)));
  CHECK(winner(1, 8) == 1);
}

TEST_CASE_METHOD(Landscape, "the search finds a work list's best pieces, on an even shape or a ragged one") {
  if (GENERATE(false, true)) space.shape = with_lengths(kSampleShape, {{1, 8192}, {1, 300}, {600, 600}});
  const auto time_us = [](Candidate one) {
    const double best_us = 10 * (1 + 0.03 * std::abs(one.kernel - 17));
    return best_us * (is_listed(one.splits) ? 1 + 0.05 * std::abs(std::log2(one.splits / -1024.0)) : 1.2);
  };
  CHECK(search(space, sampler(time_us, 1000)).front().candidate == Candidate{17, listed(1024)});
}

TEST_CASE_METHOD(Landscape,
                 "the backward pass is split only by divisors of a group, and never if invariant") {
  space.shape = {1, 24, 2, 1024, 1024};
  if (GENERATE(false, true)) space.shape = with_lengths(space.shape, {{900, 900}, {100, 100}});
  for (Kernel& kernel : kernels) {
    kernel.problem = {.pass = Pass::kBackward};
    kernel.keys_per_workgroup = 128;
    kernel.entries.clear();
    for (Role role : roles_of(kernel.problem, /*spills_scores=*/false)) kernel.entries[role].threads = 256;
  }
  CHECK(split_ladder(kernels[0], space.shape, 304) == std::vector{1, 2, 3, 4, 6, 12});
  const auto time_us = [](Candidate one) { return 100.0 + std::abs(one.kernel - 17) + 2 * one.splits; };
  CHECK(search(space, sampler(time_us, 1000)).front().candidate == Candidate{17, 1});
  CHECK(std::ranges::all_of(asked, [](Candidate one) { return one.splits > 0 && 12 % one.splits == 0; }));
  CHECK(split_ladder(kernels[0], {64, 24, 2, 8192, 8192}, 304) == std::vector{1});
  kernels[0].problem.numerics = Numerics::kInvariant;
  CHECK(split_ladder(kernels[0], space.shape, 304) == std::vector{1});
}

}  // namespace
}  // namespace attune
