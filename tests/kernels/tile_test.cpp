// Runs the kernels of tile_cases.h on each device of $ATTUNE_TEST_DEVICES, by default both simulated chips.
#include <catch2/catch.hpp>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <sstream>

#include "core/file.h"
#include "tile_cases.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/gpu.h"

namespace attune {
namespace {

struct Launch {
  void* function = nullptr;
  unsigned threads = 0, shared_bytes = 0;
};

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

void check_case(const Gpu& gpu, const TileCase& test, const Launch& launch, size_t seed) {
  const DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                   const void**, void**>
      enqueue(gpu.device(), "hipModuleLaunchKernel", "cuLaunchKernel");
  std::mt19937 random(seed);
  const std::vector<float> p = random_matrix(test, random), d_o = random_matrix(test, random);
  const Buffer p_buffer = upload(gpu, test, p, test.left == TileCase::Left::kStreamOfTransposedP);
  const Buffer d_o_buffer = upload(gpu, test, d_o, test.transposed_d_o);
  std::vector<float> d_v(test.size * test.size);
  const Buffer poisoned(gpu, d_v.size() * sizeof(float));
  const TileArgs args{p_buffer.address(), d_o_buffer.address(), poisoned.address()};
  const void* argument = &args;
  gpu.device().allow_dynamic_shared(launch.function, launch.shared_bytes);
  enqueue(launch.function, 1, 1, 1, launch.threads, 1, 1, launch.shared_bytes, nullptr, &argument, nullptr);
  gpu.synchronize();
  poisoned.read(0, std::as_writable_bytes(std::span(d_v)));
  CHECK(count_wrong(p, d_o, d_v, test.size) == 0);
}

TEST_CASE("a kernel written in tiles computes dV from each form of its operands") {
  const auto build_folder = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const char* chosen = std::getenv("ATTUNE_TEST_DEVICES");
  std::istringstream devices(chosen != nullptr ? chosen : "sim:mi300x,sim:mi355x");
  int checked = 0;
  for (std::string device; std::getline(devices, device, ',');) {
    const Gpu gpu(device);
    const std::vector<TileCase> cases = tile_cases(gpu.info().arch);
    const std::string file =
        read_file(build_folder / "test-kernels" / (to_string(gpu.info().arch) + ".tiles"));
    std::istringstream lines(file);
    std::vector<Launch> launches(cases.size());
    for (Launch& launch : launches) lines >> launch.threads >> launch.shared_bytes;
    REQUIRE(lines.get() == '\n');
    const std::string code = file.substr(lines.tellg());

    const DriverCall<void**, const void*> load(gpu.device(), "hipModuleLoadData", "cuModuleLoadData");
    const DriverCall<void**, void*, const char*> find(gpu.device(), "hipModuleGetFunction",
                                                      "cuModuleGetFunction");
    const DriverCall<void*> unload(gpu.device(), "hipModuleUnload", "cuModuleUnload");
    void* module = nullptr;
    load(&module, code.c_str());
    const DriverObject owner(module, {&unload});
    for (size_t index = 0; index < cases.size(); ++index, ++checked) {
      INFO(device << " " << cases[index].entry());
      find(&launches[index].function, module, cases[index].entry().c_str());
      CHECK_NOTHROW(check_case(gpu, cases[index], launches[index], /*seed=*/index));
    }
  }
  CHECK(checked > 0);
}

}  // namespace
}  // namespace attune
