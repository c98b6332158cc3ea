// Usage: make-test-kernels ARCH FILE. Compiles the variants that test-kernels runs into a pack, and fails if
// any of them does not compile or spills.
#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "core/file.h"
#include "core/pack.h"
#include "tuner/compiler.h"
#include "tuner/measure/process.h"

namespace attune {
namespace {

constexpr int kPacked = -1;

Problem make_problem(DataType dtype, int head_dim, int page_size, bool causal) {
  return {.dtype = dtype,
          .head_dim = head_dim,
          .head_dim_v = head_dim == 192 ? 128 : head_dim,
          .kv = page_size == kPacked ? KvStorage::kPacked : KvStorage::kPaged,
          .page_size = page_size == kPacked ? kAnyPageSize : page_size,
          .causal = causal};
}

std::vector<Variant> variants_under_test(Arch arch) {
  std::set<Variant> variants;
  const auto add = [&](const Problem& problem, bool every_schedule) {
    for (Template kind : {Template::kPrefill, Template::kDecode}) {
      std::vector<Schedule> schedules = candidate_schedules(arch, problem, kind);
      if (!every_schedule) schedules = {schedules.at(0)};
      for (const Schedule& schedule : schedules) variants.insert({arch, problem, schedule});
    }
  };
  // Each head size meets each kind of storage, while type and mask rotate through their four pairs.
  int turn = 0;
  for (int head_dim : {64, 128, 256}) {
    for (int page_size : {kPacked, 1, 16, 544, 2048, kAnyPageSize, 24}) {
      add(make_problem(turn % 4 < 2 ? DataType::kBf16 : DataType::kFp16, head_dim, page_size, turn % 2 == 0),
          false);
      ++turn;
    }
  }
  for (int page_size : {kPacked, 1, 16})
    add(make_problem(DataType::kBf16, 192, page_size, page_size != 1), false);
  add(make_problem(DataType::kFp16, 64, 1, false), true);
  add(make_problem(DataType::kBf16, 128, 16, true), true);
  add(make_problem(DataType::kBf16, 256, kPacked, true), true);
  return {variants.begin(), variants.end()};
}

int make_pack(Arch arch, const std::filesystem::path& path) {
  const std::vector<Variant> variants = variants_under_test(arch);
  Pack pack{.kernels = std::vector<Kernel>(variants.size())};
  int failures = 0;
  compile_all(variants, usable_cores(), [&](size_t index, Compilation compilation) {
    if (compilation.kernel) {
      pack.kernels[index] = std::move(*compilation.kernel);
    } else {
      fmt::print(stderr, "{} {}: {}\n", to_string(variants[index].problem),
                 to_string(variants[index].schedule), compilation.failure);
      ++failures;
    }
    return true;
  });
  if (failures > 0) return 1;
  std::filesystem::create_directories(path.parent_path());
  write_file(path, serialize(pack));
  return 0;
}

}  // namespace
}  // namespace attune

int main(int argc, char** argv) try {
  if (argc != 3) throw attune::InputError("usage: make-test-kernels ARCH FILE");
  return attune::make_pack(attune::parse_value<attune::Arch>(argv[1], "the arch"),
                           std::filesystem::absolute(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
