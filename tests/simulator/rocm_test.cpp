// The simulator, the runtime and our code objects, against real ROCm libraries and headers.

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include <cstdlib>

#include "core/pack.h"
#include "runtime/device.h"
#include "support.h"

namespace attune::sim::harness {
namespace {

using Catch::Contains;

// The calls of amd_comgr.h that HIP makes when it loads a code object. Each handle is one 64-bit integer.
class CodeObjectManager {
 public:
  explicit CodeObjectManager(const std::string& code) {
    constexpr int kExecutable = 8;
    call("create_data", kExecutable, &data_);
    call("set_data", data_, code.size(), code.data());
  }

  std::string target() const { return text("get_data_isa_name", data_); }

  bool has_symbol(const std::string& name) const {
    uint64_t symbol = 0;
    return library_.find<int(uint64_t, const char*, uint64_t*)>("amd_comgr_symbol_lookup")(
               data_, name.c_str(), &symbol) == 0;
  }

  std::string first_kernels(const char* key) const {
    uint64_t node = 0;
    call("get_data_metadata", data_, &node);
    call("metadata_lookup", node, "amdhsa.kernels", &node);
    call("index_list_metadata", node, size_t{0}, &node);
    call("metadata_lookup", node, key, &node);
    return text("get_metadata_string", node);
  }

 private:
  template <class... Values>
  void call(const std::string& name, Values... values) const {
    INFO(name);
    REQUIRE(library_.find<int(Values...)>(("amd_comgr_" + name).c_str())(values...) == 0);
  }

  std::string text(const char* getter, uint64_t handle) const {
    size_t size = 0;
    call(getter, handle, &size, static_cast<char*>(nullptr));
    std::string result(size, 0);
    call(getter, handle, &size, result.data());
    return result.substr(0, result.find('\0'));
  }

  SharedLibrary library_{"comgr", {outside("rocm/lib/libamd_comgr.so.2")}};
  uint64_t data_ = 0;
};

}  // namespace

TEST_CASE("the ABI agrees with the HIP 7 headers that Triton ships") {
  const Scratch scratch;
  const Outcome outcome =
      run_command(fmt::format("'{0}' -w -D__HIP_PLATFORM_AMD__ -I '{1}' "
                              "'{2}/tests/simulator/hip_abi_check.cpp' -o '{3}' -L '{4}/lib' -lattune_sim "
                              "'-Wl,-rpath,{4}/lib' && '{3}'",
                              ATTUNE_CXX, outside("hip-headers").string(), ATTUNE_SOURCE_DIR,
                              scratch.path("check"), ATTUNE_BINARY_DIR));
  CHECK_THAT(outcome.output, Catch::StartsWith("0 disagreements with HIP 7"));
}

// The runtime works on the simulator, so it calls nothing else.
TEST_CASE("every HIP call of the simulator exists in ROCm 6.3", "[.real-hip]") {
  const SharedLibrary hip("HIP", {outside("rocm/lib/libamdhip64.so.6")});
  std::istringstream names(
      run_command("nm -D --defined-only -j '" ATTUNE_BINARY_DIR "/lib/libattune_sim.so' | grep ^hip").output);
  int count = 0;
  for (std::string name; names >> name; ++count) {
    INFO(name);
    CHECK(hip.find<void()>(name.c_str()) != nullptr);
  }
  CHECK(count > 50);

  // That library has an LLVM of its own.
  use_chip("mi300x");
  CHECK(run_body("v_mov_b32 v2, 5 / global_store_dword v1, v2, s[4:5]", {0}, 1)[0] == 5);
}

TEST_CASE("the runtime opens ROCm 6.3, and says when it has no such GPU", "[.real-hip]") {
  setenv("ATTUNE_HIP_LIBRARY", outside("rocm/lib/libamdhip64.so.6").c_str(), 1);
  CHECK_THROWS_AS(open_device("hip:99"), InputError);
  CHECK_THROWS_WITH(open_device("hip:99"),
                    Contains("hip:99") && !Contains("cannot load") && !Contains("too old"));
}

TEST_CASE("ROCm 6.3's comgr reads our code objects") {
  for (const std::string arch : {"gfx942", "gfx950"}) {
    const Pack pack = parse_pack(read_file(ATTUNE_BINARY_DIR "/test-kernels/" + arch + ".pack"));
    REQUIRE(!pack.kernels.empty());
    for (const Kernel& kernel : pack.kernels) {
      for (const auto& [role, entry] : kernel.entries) {
        const CodeObjectManager manager(entry.code.bytes());
        // This release is older than gfx950, and has no name for it.
        if (arch == "gfx942") CHECK(manager.target() == "amdgcn-amd-amdhsa--gfx942");
        CHECK(manager.first_kernels(".name") == entry.name);
        CHECK(manager.first_kernels(".max_flat_workgroup_size") == std::to_string(entry.threads));
        CHECK(manager.has_symbol(entry.name + ".kd"));
      }
    }
  }
}

}  // namespace attune::sim::harness
