// Kernels that Triton compiled must be right, and pass every check. triton_kernels.py holds their source.

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "simulator/harness/attention.h"
#include "support.h"

namespace attune::sim::harness {
namespace {

constexpr uint32_t kThreads = 256;

// Triton adds two arguments, for scratch memory that these kernels do not use.
void launch(const std::string& file, const std::string& name, std::array<uint32_t, 3> grid,
            Arguments arguments) {
  const uint32_t lds_bytes = std::stoi(read_file(outside("triton/" + file + ".txt")));
  Function(read_file(outside("triton/" + file + ".co")), name)
      .launch(grid, kThreads, arguments.add(nullptr, nullptr), lds_bytes);
}

void check_matmul(const std::string& chip, Type type, const std::string& type_name, int rows, int step) {
  constexpr int kSize = 64;
  constexpr int kDepth = 384;
  const std::string shape = fmt::format("{0}x{0}x{1}", rows, step);
  const std::string file = fmt::format("matmul-{}-{}-{}", arch_of(chip), type_name, shape);
  INFO(file);
  REQUIRE_THAT(read_file(outside("triton/" + file + ".txt")), Catch::Contains("v_mfma_f32_" + shape + "_"));
  const std::vector<double> a = random_normal(type, kSize * kDepth, 1);
  const std::vector<double> b = random_normal(type, kDepth * kSize, 2);
  std::vector<double> c(kSize * kSize);
  for (size_t i = 0; i < c.size(); ++i) {
    for (int k = 0; k < kDepth; ++k) c[i] += a[i / kSize * kDepth + k] * b[k * kSize + i % kSize];
  }
  const Buffer left(encode(type, a));
  const Buffer right(encode(type, b));
  const Buffer product(c.size() * sizeof(float));
  launch(file, "matmul", {1, 1, 1}, Arguments().add(left, right, product, kDepth));
  CHECK(relative_error(decode(Type::f32, product.read<uint8_t>()), c) < 1e-6);
}

}  // namespace

TEST_CASE("Triton's matrix products are right for every shape and type") {
  for (const int rows : {16, 32}) {
    use_chip("mi300x");
    check_matmul("mi300x", Type::f16, "f16", rows, 256 / rows);
    check_matmul("mi300x", Type::bf16, "bf16", rows, 256 / rows);
    check_matmul("mi300x", Type::e4m3_fnuz, "e4m3", rows, 512 / rows);
    check_matmul("mi300x", Type::e5m2_fnuz, "e5m2", rows, 512 / rows);
    use_chip("mi355x");
    for (const bool is_deep : {false, true}) {
      check_matmul("mi355x", Type::f16, "f16", rows, (is_deep ? 512 : 256) / rows);
      check_matmul("mi355x", Type::bf16, "bf16", rows, (is_deep ? 512 : 256) / rows);
      check_matmul("mi355x", Type::e4m3, "e4m3", rows, (is_deep ? 2048 : 512) / rows);
      check_matmul("mi355x", Type::e5m2, "e5m2", rows, (is_deep ? 2048 : 512) / rows);
    }
  }
}

TEST_CASE("Triton's attention is right") {
  const auto [type, type_name, bound] =
      GENERATE(table<Type, std::string, double>({{Type::bf16, "bf16", 4e-3}, {Type::f16, "f16", 6e-4}}));
  const AttentionShape shape{
      .batch = 1, .heads_q = 2, .heads_kv = 2, .seqlen_q = 300, .seqlen_kv = 300, .causal = true};
  const Attention attention(shape, type);
  for (const char* chip : {"mi300x", "mi355x"}) {
    INFO(chip << " " << type_name);
    use_chip(chip);
    const Buffer q(encode(type, attention.q));
    const Buffer k(encode(type, attention.k));
    const Buffer v(encode(type, attention.v));
    const Buffer o(shape.q_elements() * size_of(type));
    launch(fmt::format("attention-{}-{}", arch_of(chip), type_name), "attention", {3, 2, 1},
           Arguments().add(q, k, v, o, shape.scale(), shape.seqlen_q, shape.heads_q));
    CHECK(relative_error(decode(type, o.read<uint8_t>()), attention.o) < bound);
  }
}

}  // namespace attune::sim::harness
