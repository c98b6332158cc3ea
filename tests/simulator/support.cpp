#include "support.h"

#include <fmt/core.h>
#include <hip/hip_runtime_api.h>

#include "core/process/child.h"

namespace attune::sim::harness {
namespace {

constexpr const char* kKernel = R"(
.text
.globl test
.p2align 8
.type test,@function
test:
  s_load_dwordx2 s[4:5], s[0:1], 0
  s_load_dword s6, s[0:1], 8
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
  s_nop 7
# 1 "body.s"
{body}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel test
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_system_sgpr_workgroup_id_y 1
  .amdhsa_group_segment_fixed_size {lds}
  .amdhsa_next_free_vgpr {registers}
  .amdhsa_accum_offset {registers} / 2
  .amdhsa_next_free_sgpr 64
  {directives}
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: test, .symbol: test.kd, .kernarg_segment_size: 12, .kernarg_segment_align: 8, .wavefront_size: 64,
     .group_segment_fixed_size: {lds}, .private_segment_fixed_size: 0, .sgpr_count: 64, .vgpr_count: {registers},
     .max_flat_workgroup_size: 512,
     .args: [{{.offset: 0, .size: 8, .value_kind: global_buffer}}, {{.offset: 8, .size: 4, .value_kind: by_value}}]}}
...
.end_amdgpu_metadata
)";

}  // namespace

Outcome run_command(const std::string& command) {
  const ProgramResult result = run_program({"sh", "-c", command + " 2>&1"});
  return {result.status, result.output};
}

std::string compile(const std::string& chip, const std::string& source, const std::string& flags) {
  const Scratch scratch;
  const Outcome outcome = run_command(fmt::format(
      "'{}' --target=amdgcn-amd-amdhsa -mcpu={} -mcode-object-version=5 -nogpulib -g {} '{}' -o '{}'",
      ATTUNE_CLANG, arch_of(chip), flags, source, scratch.path("kernel.co")));
  if (outcome.status != 0) throw std::runtime_error(outcome.output);
  return read_file(scratch.path("kernel.co"));
}

std::string assemble(const std::string& chip, const std::string& body, const Resources& resources) {
  std::string lines = body;
  for (size_t at = 0; (at = lines.find(" / ", at)) != std::string::npos;) lines.replace(at, 3, "\n");
  const Scratch scratch;
  return compile(chip, scratch.write("kernel.s", fmt::format(fmt::runtime(kKernel), fmt::arg("body", lines),
                                                             fmt::arg("lds", resources.lds_bytes),
                                                             fmt::arg("registers", resources.registers),
                                                             fmt::arg("directives", resources.directives))));
}

std::vector<uint32_t> run_body(const std::string& body, const std::vector<uint32_t>& words, uint32_t threads,
                               const Resources& resources, uint32_t workgroups) {
  int device = 0;
  check(hipGetDevice(&device));
  const Function kernel(
      assemble(device == attune_sim_device_ordinal("mi300x") ? "mi300x" : "mi355x", body, resources), "test");
  const Buffer buffer(words);
  kernel.launch({workgroups, 1, 1}, threads, Arguments().add(buffer, 0));
  return buffer.read<uint32_t>();
}

std::filesystem::path outside(const std::string& name) {
  const std::filesystem::path path = std::filesystem::path(ATTUNE_BINARY_DIR) / "outside" / name;
  if (!exists(path))
    throw std::runtime_error(path.string() + " is missing: run scripts/setup-simulator-tests");
  return path;
}

}  // namespace attune::sim::harness
