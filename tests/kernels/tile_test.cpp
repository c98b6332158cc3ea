// Runs the kernels of tile_cases.h on each device of $ATTUNE_TEST_DEVICES, by default both simulated chips.
#include <catch2/catch.hpp>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <random>
#include <sstream>

#include "core/file.h"
#include "tile_cases.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/gpu.h"

namespace attune {
namespace {

// One device, with the kernels that were built for it.
class TileKernels {
 public:
  explicit TileKernels(const std::string& device)
      : gpu(device),
        unload_(gpu.device(), "hipModuleUnload", "cuModuleUnload"),
        module_(load(), {&unload_}) {}

  // Runs one workgroup, and waits for it.
  void run(const std::string& entry, const void* arguments) const {
    const DriverCall<void**, void*, const char*> find(gpu.device(), "hipModuleGetFunction",
                                                      "cuModuleGetFunction");
    const DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                     const void**, void**>
        enqueue(gpu.device(), "hipModuleLaunchKernel", "cuLaunchKernel");
    const auto [threads, shared_bytes] = launches_.at(entry);
    void* function = nullptr;
    find(&function, module_.get(), entry.c_str());
    gpu.device().allow_dynamic_shared(function, shared_bytes);
    enqueue(function, 1, 1, 1, threads, 1, 1, shared_bytes, nullptr, &arguments, nullptr);
    gpu.synchronize();
  }

  const Gpu gpu;

 private:
  struct Launch {
    unsigned threads = 0, shared_bytes = 0;
  };

  void* load() {
    const auto build_folder = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    const std::string file =
        read_file(build_folder / "test-kernels" / (to_string(gpu.info().arch) + ".tiles"));
    const size_t end_of_lines = file.find("\n\n");
    std::istringstream lines(file.substr(0, end_of_lines));
    for (std::string entry; lines >> entry;)
      lines >> launches_[entry].threads >> launches_[entry].shared_bytes;
    code_ = file.substr(end_of_lines + 2);
    void* module = nullptr;
    DriverCall<void**, const void*>(gpu.device(), "hipModuleLoadData", "cuModuleLoadData")(&module,
                                                                                           code_.c_str());
    return module;
  }

  std::map<std::string, Launch> launches_;
  std::string code_;
  DriverCall<void*> unload_;
  DriverObject module_;
};

std::vector<float> download(const Buffer& buffer, int count) {
  std::vector<float> values(count);
  buffer.read(0, std::as_writable_bytes(std::span(values)));
  return values;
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

void check_case(const TileKernels& kernels, const TileCase& test, std::mt19937& random) {
  const Gpu& gpu = kernels.gpu;
  const std::vector<float> p = random_matrix(test, random), d_o = random_matrix(test, random);
  const Buffer p_buffer = upload(gpu, test, p, test.left == TileCase::Left::kStreamOfTransposedP);
  const Buffer d_o_buffer = upload(gpu, test, d_o, test.transposed_d_o);
  const int count = test.size * test.size;
  const Buffer poisoned(gpu, count * sizeof(float));
  const TileArgs args{p_buffer.address(), d_o_buffer.address(), poisoned.address()};
  kernels.run(test.entry(), &args);
  CHECK(count_wrong(p, d_o, download(poisoned, count), test.size) == 0);
}

constexpr int kChannels = ChainCase::kChannels, kGradientSize = ChainCase::kKeys * kChannels;

// Random integers from -2 to 2. A score is then at most 256, which bf16 holds, so all the arithmetic is
// exact.
struct SmallIntegers {
  std::vector<double> values;
  Buffer buffer;
};

SmallIntegers small_integers(const Gpu& gpu, DataType type, int rows, std::mt19937& random) {
  std::vector<double> values;
  std::vector<uint16_t> stored;
  for (int index = 0; index < rows * kChannels; ++index) {
    const float value = std::uniform_int_distribution(-2, 2)(random);
    values.push_back(value);
    stored.push_back(encode(type, value));
  }
  return {values, Buffer::holding(gpu, stored)};
}

// Against mask(held * scored^T) * summed.
int count_wrong(const std::vector<double>& held, const std::vector<double>& scored,
                const std::vector<double>& summed, const Buffer& gradient) {
  std::vector<double> expected(kGradientSize);
  for (int key = 0; key < ChainCase::kKeys; ++key) {
    for (int query = std::max(key - ChainCase::kDiagonal, 0); query * kChannels < std::ssize(scored);
         ++query) {
      double score = 0;
      for (int channel = 0; channel < kChannels; ++channel)
        score += held[key * kChannels + channel] * scored[query * kChannels + channel];
      for (int channel = 0; channel < kChannels; ++channel)
        expected[key * kChannels + channel] += score * summed[query * kChannels + channel];
    }
  }
  const std::vector<float> got = download(gradient, kGradientSize);
  int wrong = 0;
  for (int index = 0; index < kGradientSize; ++index) wrong += got[index] != expected[index];
  return wrong;
}

void check_case(const TileKernels& kernels, const ChainCase& test, std::mt19937& random) {
  const auto draw = [&](int rows) { return small_integers(kernels.gpu, test.type, rows, random); };
  const SmallIntegers k = draw(ChainCase::kKeys), v = draw(ChainCase::kKeys);
  const SmallIntegers q = draw(test.queries()), d_o = draw(test.queries());
  const Buffer d_k(kernels.gpu, kGradientSize * sizeof(float)),
      d_v(kernels.gpu, kGradientSize * sizeof(float));
  const ChainArgs args{k.buffer.address(),   v.buffer.address(), q.buffer.address(),
                       d_o.buffer.address(), d_k.address(),      d_v.address()};
  kernels.run(test.entry(), &args);
  CHECK(count_wrong(v.values, d_o.values, q.values, d_k) == 0);
  CHECK(count_wrong(k.values, q.values, d_o.values, d_v) == 0);
}

template <class Case>
void check_on_each_device(std::vector<Case> (*cases_for)(Arch)) {
  const char* chosen = std::getenv("ATTUNE_TEST_DEVICES");
  std::istringstream devices(chosen != nullptr ? chosen : "sim:mi300x,sim:mi355x");
  int checked = 0;
  for (std::string device; std::getline(devices, device, ',');) {
    const TileKernels kernels(device);
    for (const Case& test : cases_for(kernels.gpu.info().arch)) {
      INFO(device << " " << test.entry());
      std::mt19937 random(checked++);
      CHECK_NOTHROW(check_case(kernels, test, random));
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
