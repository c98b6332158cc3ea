#include "under_test.h"

#include <catch2/catch.hpp>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "core/file.h"
#include "core/pack.h"

namespace attune {

void for_each_kernel(const std::function<bool(const Kernel&)>& wanted,
                     const std::function<void(const Gpu&, const Kernel&)>& test) {
  const auto build_folder = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const char* chosen = std::getenv("ATTUNE_TEST_DEVICES");
  std::istringstream devices(chosen != nullptr ? chosen : "sim:mi300x,sim:mi355x");
  int tested = 0;
  for (std::string device; std::getline(devices, device, ',');) {
    const Gpu gpu(device);
    const Pack pack =
        parse_pack(read_file(build_folder / "test-kernels" / (to_string(gpu.info().arch) + ".pack")));
    for (const Kernel& kernel : pack.kernels) {
      if (!wanted(kernel)) continue;
      INFO(device << " " << to_string(kernel.problem) << " " << kernel.schedule);
      test(gpu, kernel);
      ++tested;
    }
  }
  REQUIRE(tested > 0);
}

}  // namespace attune
