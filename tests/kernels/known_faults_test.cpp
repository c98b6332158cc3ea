// Small inputs whose results can be worked out by hand, each aimed at a fault that users of other attention
// libraries have met. Q is 0 unless a test says otherwise, so O is the mean of the visible V, and LSE the
// logarithm of their number. Whatever holds no live value is NaN, and every buffer ends at its last byte.
#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>

#include "tuner/verify/check.h"
#include "tuner/verify/device_batch.h"
#include "tuner/verify/elements.h"
#include "under_test.h"

namespace attune {
namespace {

auto with_pages(int page_size) {
  return [=](const Kernel& kernel) {
    return is_plain(kernel) && kernel.problem.paged() && kernel.problem.page_size == page_size;
  };
}

// Of any type and layout, with a V of its own. A sequence's last query keeps all of its keys, and has no
// sink.
bool takes_the_mean(const Kernel& kernel) {
  const Problem& problem = kernel.problem;
  return problem.window_left == kUnbounded && problem.chunk == 0 && problem.corner == Corner::kBottomRight &&
         !problem.sinks && !problem.dropout && !problem.v_in_k && !has_functions(problem) &&
         problem.sparsity == Sparsity::kNone;
}

bool has_small_pages(const Kernel& kernel) {
  return takes_the_mean(kernel) && kernel.problem.paged() && kernel.problem.page_size <= 16;
}

// V is `value(position, head)` in every channel.
Inputs with_values(const Kernel& kernel, int heads_q, int heads_kv, const std::vector<Lengths>& lengths,
                   const std::function<float(int position, int head)>& value) {
  Inputs inputs(kernel.problem, heads_q, heads_kv, lengths);
  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    for (int position = 0; position < lengths[sequence].kv; ++position) {
      for (int head = 0; head < heads_kv; ++head)
        std::ranges::fill(inputs.v(sequence, position, head), value(position, head));
    }
  }
  return inputs;
}

float one(int /*position*/, int /*head*/) { return 1; }
float its_position(int position, int /*head*/) { return position; }
float one_more_than_its_head(int /*position*/, int head) { return 1 + head; }

void check_row(const RowResult& row, double output, int visible_keys) {
  CHECK(row.o == std::vector<double>(row.o.size(), output));
  if (visible_keys == 0) {
    CHECK(row.lse == -INFINITY);
  } else {
    CHECK(row.lse == Approx(std::log(visible_keys)).margin(1e-5));
  }
}

TEST_CASE("page offsets do not wrap at 2, 4 or 8 GiB") {
  const auto wanted = [](const Kernel& kernel) {
    return with_pages(16)(kernel) && kernel.problem.head_dim == 128;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Inputs inputs =
        with_values(kernel, 8, 8, {{1, 48}}, [](int position, int) { return 3 << position / 16; });
    check_row(run(gpu, kernel, inputs, {.pages = {{65536, 131072, 262144}}}).at({0, 0, 7}), 7, 48);
  });
}

TEST_CASE("a pool may be larger than a buffer descriptor can say") {
  for_each_kernel(with_pages(1), [](const Gpu& gpu, const Kernel& kernel) {
    const Placement placement{.pages = {{16435, 16436, 8401238, 16438}}, .pool_pages = 8401239};
    check_row(run(gpu, kernel, with_values(kernel, 4, 4, {{1, 4}}, one), placement).at({0, 0, 3}), 1, 4);
  });
}

TEST_CASE("a pool may straddle a 2 GiB or 4 GiB address", "[simulator]") {
  for_each_kernel(with_pages(16), [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = with_values(kernel, 1, 1, {{1, 32}}, its_position);
    const int page_bytes = 16 * kernel.problem.head_dim * 2;
    for (uint64_t boundary : {uint64_t{1} << 31, uint64_t{1} << 32}) {
      // Between the two pages, and in the middle of the first.
      for (int before : {page_bytes, page_bytes / 2}) {
        const Placement placement{.pages = {{0, 1}}, .pool_address = boundary - before};
        check_row(run(gpu, kernel, inputs, placement).at({0, 0, 0}), 15.5, 32);
      }
    }
  });
}

TEST_CASE("the page table is not read past its last entry") {
  for_each_kernel(with_pages(16), [](const Gpu& gpu, const Kernel& kernel) {
    for (int keys : {17, 2 * kernel.keys_per_block, 2048}) {
      check_row(run(gpu, kernel, with_values(kernel, 1, 1, {{1, keys}}, one)).at({0, 0, 0}), 1, keys);
    }
  });
}

TEST_CASE("a page size need not be a power of two") {
  const auto wanted = [](const Kernel& kernel) {
    return with_pages(544)(kernel) || with_pages(kAnyPageSize)(kernel);
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    for (int open_size : {528, 784, 7808}) {
      const Placement placement{.page_size = open_size, .pages = {{2, 0}}};
      const int page_size = page_size_of(kernel.problem, placement);
      Inputs inputs(kernel.problem, 1, 1, {{1, page_size + 1}});
      inputs.v(0, page_size - 1, 0)[0] = inputs.v(0, page_size, 0)[1] = 1;
      const RowResult row = run(gpu, kernel, inputs, placement).at({0, 0, 0});
      CHECK(row.o[0] == Approx(1.0 / (page_size + 1)).epsilon(0x1p-8));
      CHECK(row.o[1] == row.o[0]);
      CHECK(row.o[2] == 0);
      CHECK(row.lse == Approx(std::log(page_size + 1)).margin(1e-5));
      if (page_size != open_size) break;
    }
  });
}

TEST_CASE("a vectorized page may be too long for K's groups to lie a page apart") {
  const auto wanted = [](const Kernel& kernel) {
    return kernel.problem.layout == KvLayout::kVectorized && kernel.problem.page_size == kAnyPageSize;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    expect_right(
        check(gpu, kernel, {.lengths = {{3, 200}}, .placement = {.page_size = 131072, .classic = true}}));
  });
}

TEST_CASE("a window may begin in the last, partly filled group of a vectorized page") {
  const auto wanted = [](const Kernel& kernel) {
    return kernel.problem.layout == KvLayout::kVectorized && kernel.problem.window_left == 2;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    expect_right(check(gpu, kernel, {.lengths = {{1, 127}, {1, 69}, {2, 261}}}));
  });
}

TEST_CASE("a page may be larger than shared memory") {
  for_each_kernel(with_pages(2048), [](const Gpu& gpu, const Kernel& kernel) {
    check_row(run(gpu, kernel, with_values(kernel, 1, 1, {{1, 2049}}, one)).at({0, 0, 0}), 1, 2049);
  });
}

TEST_CASE("a page's stride is taken as given where K and V share a pool") {
  for_each_kernel(with_pages(16), [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = with_values(kernel, 1, 1, {{1, 16}}, [](int, int) { return 2; });
    for (int key = 0; key < 16; ++key) std::ranges::fill(inputs.k(0, key, 0), 5);
    for (Strides strides : {Strides::kInterleavedPages, Strides::kInterleavedRows}) {
      check_row(run(gpu, kernel, inputs, {.strides = strides, .pages = {{1}}, .pool_pages = 3}).at({0, 0, 0}),
                2, 16);
    }
  });
}

TEST_CASE("a page's layout is never guessed from its shape") {
  for_each_kernel(has_small_pages, [](const Gpu& gpu, const Kernel& kernel) {
    const Inputs inputs = with_values(kernel, 4, 2, {{1, 32}}, one_more_than_its_head);
    // NHD and HND, or vectorized and classic.
    for (const Placement& placement :
         {Placement{}, Placement{.strides = Strides::kAllHeadMajor, .classic = true}}) {
      const Results results = run(gpu, kernel, inputs, placement);
      for (int head = 0; head < 4; ++head) check_row(results.at({0, 0, head}), head < 2 ? 1 : 2, 32);
    }
  });
}

TEST_CASE("each dense tensor has strides of its own") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && !kernel.problem.paged(); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Inputs inputs = with_values(kernel, 2, 2, {{62, 62}, {62, 62}}, one_more_than_its_head);
    for (Strides strides : {Strides::kHeadMajor, Strides::kTokenMajor}) {
      const Results results =
          run(gpu, kernel, inputs,
              {.strides = strides, .q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform});
      for (int head = 0; head < 2; ++head) check_row(results.at({1, 61, head}), 1 + head, 62);
    }
  });
}

TEST_CASE("dead slots, empty sequences and empty splits leave no NaN") {
  for_each_kernel(has_small_pages, [](const Gpu& gpu, const Kernel& kernel) {
    const std::vector<Lengths> lengths = {{1, 3}, {1, 5}, {1, 1}, {1, 0}};
    const Inputs inputs = with_values(kernel, 1, 1, lengths, [](int position, int) { return position + 1; });
    for (int splits : {1, 8}) {
      const Results results = run(gpu, kernel, inputs, {.classic = splits == 1}, splits);
      for (int sequence = 0; sequence < 4; ++sequence) {
        const int keys = lengths[sequence].kv;
        check_row(results.at({sequence, 0, 0}), keys == 0 ? 0 : (keys + 1) / 2.0, keys);
      }
    }
  });
}

TEST_CASE("the cap holds where its exponentials would overflow") {
  const auto wanted = [](const Kernel& kernel) { return takes_the_mean(kernel) && kernel.problem.softcap; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = with_values(kernel, 1, 1, {{1, 2}}, its_position);
    inputs.scalars.scale = 1;
    inputs.scalars.softcap = 50;
    inputs.q(0, 0, 0)[0] = inputs.k(0, 1, 0)[0] = 100;
    inputs.k(0, 0, 0)[0] = 50;
    const RowResult row = run(gpu, kernel, inputs).at({0, 0, 0});
    CHECK(row.o == std::vector<double>(row.o.size(), 0.5));
    CHECK(row.lse == Approx(50.693147).margin(1e-4).epsilon(0));
  });
}

TEST_CASE("a window of four keys holds the query's own and three before it") {
  const auto wanted = [](const Kernel& kernel) {
    const Problem& problem = kernel.problem;
    return problem.window_left == 3 && problem.corner == Corner::kBottomRight && problem.chunk == 0 &&
           problem.sink_tokens == 0 && !problem.sinks && !problem.dropout && !problem.v_in_k;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    check_row(run(gpu, kernel, with_values(kernel, 1, 1, {{1, 10}}, its_position)).at({0, 0, 0}), 7.5, 4);
  });
}

TEST_CASE("a window's side of -1 is unbounded") {
  const Problem problem = canonical({.head_dim = 64, .head_dim_v = 64, .window_left = -1, .window_right = 0});
  for_each_kernel([&](const Kernel& kernel) { return kernel.problem == problem; },
                  [](const Gpu& gpu, const Kernel& kernel) {
                    const Results results =
                        run(gpu, kernel, with_values(kernel, 1, 1, {{4, 4}}, its_position));
                    for (int position = 0; position < 4; ++position)
                      check_row(results.at({0, position, 0}), position / 2.0, position + 1);
                  });
}

TEST_CASE("LSE is a natural logarithm, split or not") {
  for_each_kernel(with_pages(kAnyPageSize), [](const Gpu& gpu, const Kernel& kernel) {
    const Inputs inputs =
        with_values(kernel, 1, 1, {{1, 64}}, [](int position, int) { return position >= 16; });
    for (int splits : {1, 2}) check_row(run(gpu, kernel, inputs, {}, splits).at({0, 0, 0}), 0.75, 64);
  });
}

TEST_CASE("an fp8 byte has the value of the chip's own dialect") {
  const auto wanted = [](const Kernel& kernel) {
    return takes_the_mean(kernel) && is_fp8(kernel.problem.kv_dtype());
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const double unit = gpu.info().arch == Arch::kGfx942 ? 0.5 : 1;
    for (const auto& [byte, value] : {std::pair(0x38, 1.0), {0x7E, 448.0}, {0x01, 0x1p-9}}) {
      const float stored = decode(kernel.problem.kv_dtype(), byte);
      REQUIRE(encode(kernel.problem.kv_dtype(), stored) == byte);
      const Inputs inputs = with_values(kernel, 1, 1, {{1, 1}}, [&](int, int) { return stored; });
      check_row(run(gpu, kernel, inputs).at({0, 0, 0}), unit * value, 1);
    }
  });
}

TEST_CASE("the causal mask is aligned bottom-right") {
  const auto wanted = [](const Kernel& kernel) {
    return is_plain(kernel) && kernel.problem.causal && kernel.problem.head_dim == 64;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Results results =
        run(gpu, kernel,
            with_values(kernel, 1, 1, {{2, 4}, {4, 2}}, [](int position, int) { return position + 1; }));
    check_row(results.at({0, 0, 0}), 2, 3);
    check_row(results.at({0, 1, 0}), 2.5, 4);
    check_row(results.at({1, 1, 0}), 0, 0);
    check_row(results.at({1, 2, 0}), 1, 1);
    check_row(results.at({1, 3, 0}), 1.5, 2);
  });
}

TEST_CASE("the output is rounded to nearest even") {
  for_each_kernel(with_pages(1), [](const Gpu& gpu, const Kernel& kernel) {
    const double ulp = kernel.problem.dtype == DataType::kBf16 ? 0x1p-7 : 0x1p-10;
    // Each head's mean lies halfway between two numbers.
    const Inputs inputs = with_values(kernel, 2, 2, {{1, 2}},
                                      [&](int position, int head) { return 1 + (position + head) * ulp; });
    const Results results = run(gpu, kernel, inputs);
    check_row(results.at({0, 0, 0}), 1, 2);
    check_row(results.at({0, 0, 1}), 1 + 2 * ulp, 2);
  });
}

}  // namespace
}  // namespace attune
