// Appending to the cache, through the C API.
#include <catch2/catch.hpp>

#include <cmath>

#include "tuner/verify/new_tokens.h"
#include "tuner/verify/utility_checks.h"
#include "under_test.h"

namespace attune {
namespace {

std::optional<Problem> storage_of(const Problem& problem) {
  if (!can_check_append(problem)) return std::nullopt;
  return Problem{problem.dtype, problem.head_dim, problem.head_dim_v, problem.kv,     problem.page_size,
                 false,         Numerics::kFast,  problem.cache,      problem.layout, problem.v_in_k};
}

TEST_CASE("appending changes the new tokens' bytes of the cache, in each layout, and no others") {
  for_each_kernel(one_for_each(storage_of), [](const Gpu& gpu, const Kernel& kernel) {
    CHECK_THAT(append_failure(gpu, kernel), Catch::Equals(""));
  });
}

TEST_CASE(
    "appending to fp8 rounds to even, clamps, keeps NaN, and never makes FNUZ's NaN of a small number") {
  const auto wanted = [](const Kernel& kernel) {
    return is_decode(kernel) && kernel.problem.cache != CacheType::kSame &&
           kernel.problem.dtype == DataType::kBf16 && !kernel.problem.key_mask &&
           kernel.problem.sparsity == Sparsity::kNone && kernel.problem.layout == KvLayout::kRows;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const std::array<float, 10> values = {1, 224, 1.0625, 1.1875, 1e9, -INFINITY, -1e-9, -0.0, 0x1p-9, NAN};
    const bool fnuz = kernel.problem.kv_dtype() == DataType::kE4m3fnuz;
    Inputs inputs(kernel.problem, 1, 1, {{1, 1}});
    const DeviceBatch batch(gpu, inputs, {});
    const ApiPlan plan(gpu, kernel, desc_for(batch.layout(), 1));
    size_t drawn = 0;
    const NewTokens added(gpu, batch, inputs, [&] { return values[drawn++ % values.size()]; });
    must(attune_append(plan.get(), &added.args));
    const std::string stored =
        cache_bytes(gpu, kernel.problem, batch).substr(batch.layout().key_offset(0, 0, 0), values.size());
    CHECK(stored.substr(0, 9) ==
          std::string(fnuz ? "\x40\x7E\x40\x42\x7F\xFF\x00\x00\x02" : "\x38\x76\x38\x3A\x7E\xFE\x80\x80\x01",
                      9));
    CHECK(std::isnan(decode(kernel.problem.kv_dtype(), static_cast<uint8_t>(stored.back()))));
  });
}

}  // namespace
}  // namespace attune
