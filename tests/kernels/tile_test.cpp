// Runs the kernels of tile_cases.h on each device of $ATTUNE_TEST_DEVICES, by default both simulated chips.
#include <catch2/catch.hpp>

#include <cmath>
#include <map>
#include <random>
#include <sstream>

#include "device_support.h"
#include "runtime/loaded_kernel.h"
#include "tile_cases.h"

namespace attune {
namespace {

// By entry, the kernels that make-tile-kernels built for the device.
std::map<std::string, Function> load_kernels(const Gpu& gpu) {
  const std::string file = read_built(gpu, ".tiles");
  const size_t end_of_lines = file.find("\n\n");
  REQUIRE(end_of_lines != std::string::npos);
  std::istringstream lines(file.substr(0, end_of_lines));
  EntryPoint entry{.code = Code(file.substr(end_of_lines + 2))};
  ModuleCache modules;
  std::map<std::string, Function> kernels;
  while (lines >> entry.name >> entry.threads >> entry.dynamic_shared_bytes)
    kernels.try_emplace(entry.name, gpu.device(), entry, modules);
  return kernels;
}

// Row-major, with a row for each query.
std::vector<float> random_matrix(const TileCase& test, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> matrix(kQueryBlocks * test.size * test.size);
  for (float& value : matrix) value = round_to(test.type, normal(random));
  return matrix;
}

Buffer upload(const Gpu& gpu, const TileCase& test, const std::vector<float>& matrix,
              bool transposes_blocks) {
  const int size = test.size;
  std::vector<uint16_t> stored(matrix.size());
  for (int index = 0; index < std::ssize(matrix); ++index) {
    const int block = index / (size * size), row = index / size % size, column = index % size;
    stored[transposes_blocks ? (block * size + column) * size + row : index] =
        encode(test.type, matrix[index]);
  }
  return Buffer::holding(gpu, stored);
}

// The products are exact in float32, and each addition is off by at most one unit in the last place.
int count_wrong(const std::vector<float>& p, const std::vector<float>& d_o, const std::vector<float>& d_v,
                int size) {
  const int queries = kQueryBlocks * size;
  int wrong = 0;
  for (int key = 0; key < size; ++key) {
    for (int channel = 0; channel < size; ++channel) {
      double sum = 0, magnitudes = 0;
      for (int query = 0; query < queries; ++query) {
        const double term = double{p[query * size + key]} * d_o[query * size + channel];
        sum += term;
        magnitudes += std::abs(term);
      }
      wrong += !(std::abs(d_v[key * size + channel] - sum) <= queries * 0x1p-23 * magnitudes);
    }
  }
  return wrong;
}

void check_case(const Gpu& gpu, const Function& kernel, const TileCase& test, std::mt19937& random) {
  const std::vector<float> p = random_matrix(test, random), d_o = random_matrix(test, random);
  const Buffer p_buffer = upload(gpu, test, p, test.left == TileCase::Left::kStreamOfTransposedP);
  const Buffer d_o_buffer = upload(gpu, test, d_o, test.transposed_d_o);
  const Buffer poisoned(gpu, sizeof(float) * test.size * test.size);
  const TileArgs args{p_buffer.address(), d_o_buffer.address(), poisoned.address()};
  kernel.launch({1}, &args, nullptr);
  CHECK(count_wrong(p, d_o, contents<float>(gpu, poisoned), test.size) == 0);
}

constexpr int kChannels = ChainCase::kChannels, kGradientSize = ChainCase::kKeys * kChannels;

// Random integers from -2 to 2. A score is then at most 256, which bf16 holds, so all the arithmetic is
// exact.
struct SmallIntegers {
  std::vector<float> values;
  Buffer buffer;
};

SmallIntegers small_integers(const Gpu& gpu, DataType type, int rows, std::mt19937& random) {
  std::vector<float> values(rows * kChannels);
  for (float& value : values) value = std::uniform_int_distribution(-2, 2)(random);
  return {values, Buffer::holding(gpu, encoded(type, values))};
}

// Against mask(held * scored^T) * summed.
int count_wrong(const std::vector<float>& held, const std::vector<float>& scored,
                const std::vector<float>& summed, const std::vector<float>& got) {
  std::vector<double> expected(kGradientSize);
  for (int key = 0; key < ChainCase::kKeys; ++key) {
    for (int query = std::max(key - ChainCase::kDiagonal, 0); query * kChannels < std::ssize(scored);
         ++query) {
      double score = 0;
      for (int channel = 0; channel < kChannels; ++channel)
        score += double{held[key * kChannels + channel]} * scored[query * kChannels + channel];
      for (int channel = 0; channel < kChannels; ++channel)
        expected[key * kChannels + channel] += score * summed[query * kChannels + channel];
    }
  }
  int wrong = 0;
  for (int index = 0; index < kGradientSize; ++index) wrong += got[index] != expected[index];
  return wrong;
}

void check_case(const Gpu& gpu, const Function& kernel, const ChainCase& test, std::mt19937& random) {
  const auto draw = [&](int rows) { return small_integers(gpu, test.type, rows, random); };
  const SmallIntegers k = draw(ChainCase::kKeys), v = draw(ChainCase::kKeys);
  const SmallIntegers q = draw(test.queries()), d_o = draw(test.queries());
  const Buffer d_k(gpu, kGradientSize * sizeof(float)), d_v(gpu, kGradientSize * sizeof(float));
  const ChainArgs args{k.buffer.address(),   v.buffer.address(), q.buffer.address(),
                       d_o.buffer.address(), d_k.address(),      d_v.address()};
  kernel.launch({1}, &args, nullptr);
  CHECK(count_wrong(v.values, d_o.values, q.values, contents<float>(gpu, d_k)) == 0);
  CHECK(count_wrong(k.values, q.values, d_o.values, contents<float>(gpu, d_v)) == 0);
}

template <class Case>
void check_on_each_device(std::vector<Case> (*cases_for)(Arch)) {
  int checked = 0;
  for (const std::string& device : test_devices()) {
    const Gpu gpu(device);
    const std::map<std::string, Function> kernels = load_kernels(gpu);
    for (const Case& test : cases_for(gpu.info().arch)) {
      INFO(device << " " << test.entry());
      std::mt19937 random(checked++);
      CHECK_NOTHROW(check_case(gpu, kernels.at(test.entry()), test, random));
    }
  }
  CHECK(checked > 0);
}

TEST_CASE("a kernel written in tiles computes dV from each form of its operands") {
  check_on_each_device(tile_cases);
}

TEST_CASE("a kernel written in tiles makes masked scores with keys as rows, and from them dK and dV") {
  check_on_each_device(chain_cases);
}

}  // namespace
}  // namespace attune
