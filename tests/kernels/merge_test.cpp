// Merging two results, through the C API.
#include <cmath>
#include <random>

#include "device_support.h"
#include "through_api.h"
#include "tuner/verify/elements.h"
#include "under_test.h"

namespace attune {
namespace {

std::optional<Problem> output_of(const Problem& problem) {
  return Problem{.dtype = problem.output_dtype(), .head_dim_v = problem.head_dim_v};
}

// O is [batch, head, token, channel], so that its rows are in the LSE's order.
struct Partial {
  std::vector<float> o, lse;
};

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

TEST_CASE("merging weighs two results by their LSEs, also in place") {
  for_each_kernel(one_for_each(output_of), [](const Gpu& gpu, const Kernel& kernel) {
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
      int wrong = 0;
      for (size_t at = 0; at < rows * channels; ++at) {
        const size_t row = at / channels;
        const double larger = std::max(a.lse[row], b.lse[row]);
        const double weight_a = std::exp(a.lse[row] - larger), weight_b = std::exp(b.lse[row] - larger);
        const double o = (weight_a * a.o[at] + weight_b * b.o[at]) / (weight_a + weight_b);
        wrong += !(std::abs(result.o[at] - o) <= half_ulp * std::abs(o) + 1e-5);
        wrong += result.lse[row] != Approx(larger + std::log(weight_a + weight_b)).epsilon(1e-6).margin(1e-5);
      }
      CHECK(wrong == 0);
    }
  });
}

TEST_CASE("merging takes either infinity for an empty result, and leaves the other exactly as it was") {
  for_each_kernel(one_for_each(output_of), [](const Gpu& gpu, const Kernel& kernel) {
    const auto rows = [&](const std::vector<float>& o, const std::vector<float>& lse) {
      Partial part{.lse = lse};
      for (float value : o) part.o.insert(part.o.end(), kernel.problem.head_dim_v, value);
      return part;
    };
    const Partial result = merged(
        gpu, kernel, {1, 1, 1, 5}, rows({0, 0, 3, NAN, NAN}, {-INFINITY, -INFINITY, 1.5, INFINITY, INFINITY}),
        rows({0, 3, NAN, 3, NAN}, {-INFINITY, 1.5, -INFINITY, 1.5, -INFINITY}), false);
    const Partial expected = rows({0, 3, 3, 3, 0}, {-INFINITY, 1.5, 1.5, 1.5, -INFINITY});
    CHECK(result.o == expected.o);
    CHECK(result.lse == expected.lse);
  });
}

TEST_CASE("attention's results over 16 keys of 0 and 48 keys of 1 merge to 0.75") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const auto attend = [&](int keys, float value) {
      Inputs inputs(kernel.problem, 1, 1, {{1, keys}});
      for (int key = 0; key < keys; ++key) std::ranges::fill(inputs.v(0, key, 0), value);
      const RowResult row = run(gpu, kernel, inputs).at({});
      return Partial{{row.o.begin(), row.o.end()}, {static_cast<float>(row.lse)}};
    };
    const Partial result = merged(gpu, kernel, {}, attend(16, 0), attend(48, 1), false);
    CHECK(result.o == std::vector<float>(kernel.problem.head_dim_v, 0.75));
    CHECK(result.lse[0] == Approx(4.158883).margin(1e-5));
  });
}

}  // namespace
}  // namespace attune
