// What the generated code is made of. Whether it is right is tested in tests/kernels.
#include <catch2/catch.hpp>

#include "tuner/compiler.h"

namespace attune {
namespace {

using Catch::Contains;

Variant default_variant(Arch arch, Template kind, DataType dtype = DataType::kBf16, int head_dim = 128,
                        int page_size = 16) {
  const Problem problem{dtype, head_dim, head_dim, KvStorage::kPaged, page_size, true};
  return {arch, problem, candidate_schedules(arch, problem, kind).front()};
}

void check_assembly(const Variant& variant, std::initializer_list<const char*> expected) {
  const std::string assembly = emit(variant, Stage::kAsm);
  for (const char* text : expected) {
    INFO(text);
    CHECK(assembly.find(text) != std::string::npos);
  }
}

TEST_CASE("each target uses its own matrix instructions and 16-byte loads") {
  check_assembly(default_variant(Arch::kGfx942, Template::kPrefill),
                 {"v_mfma_f32_16x16x16_bf16", "buffer_load_dwordx4"});
  check_assembly(default_variant(Arch::kGfx942, Template::kDecode, DataType::kFp16),
                 {"v_mfma_f32_16x16x16_f16", "buffer_load_dwordx4"});
  check_assembly(default_variant(Arch::kGfx950, Template::kPrefill),
                 {"v_mfma_f32_16x16x32_bf16", "buffer_load_dwordx4", "ds_read_b64_tr_b16"});
  check_assembly(default_variant(Arch::kGfx950, Template::kDecode), {"v_mfma_f32_16x16x32_bf16"});
  check_assembly(default_variant(Arch::kSm90a, Template::kPrefill), {"wgmma.mma_async", "cp.async.cg"});
  check_assembly(default_variant(Arch::kSm90a, Template::kDecode), {"mma.sync.aligned.m16n8k16", "ldmatrix"});
}

TEST_CASE("fp8 is multiplied by each target's fp8 instructions") {
  check_assembly(default_variant(Arch::kGfx942, Template::kPrefill, DataType::kE4m3fnuz),
                 {"v_mfma_f32_16x16x32_fp8_fp8"});
  check_assembly(default_variant(Arch::kGfx950, Template::kPrefill, DataType::kE4m3fn),
                 {"v_mfma_f32_16x16x128_f8f6f4", "ds_read_b64_tr_b8"});
  check_assembly(
      {Arch::kSm90a,
       {.dtype = DataType::kE4m3fn},
       parse_schedule("waves=12,rows_per_wave=16,keys_per_block=128,matrix_rows=64,fp8_weights=1,lags=0")},
      {"m64n128k32.f32.e4m3.e4m3"});
  check_assembly(default_variant(Arch::kSm90a, Template::kDecode, DataType::kE4m3fn),
                 {"m16n8k32.row.col.f32.e4m3.e4m3"});
}

TEST_CASE("AMD code objects are version 5, name no features, and carry the templates' lines") {
  check_assembly(default_variant(Arch::kGfx950, Template::kDecode),
                 {".amdhsa_code_object_version 5", "\"amdgcn-amd-amdhsa--gfx950\"",
                  "\"templates/attention\" \"softmax.cpp\"", ".loc"});
}

// Kernels are launched to overlap the one before, which may still be writing their inputs.
TEST_CASE("Hopper's attention waits for the previous kernel before its first load") {
  for (Template kind : {Template::kPrefill, Template::kDecode}) {
    const std::string ptx = emit(default_variant(Arch::kSm90a, kind), Stage::kAsm);
    REQUIRE(ptx.find("ld.global") != std::string::npos);
    CHECK(ptx.find("griddepcontrol.wait") < std::min(ptx.find("ld.global"), ptx.find("cp.async")));
    // Such a load may be moved above the wait, in any of the entry points.
    CHECK(ptx.find("ld.global.nc") == std::string::npos);
  }
}

TEST_CASE("each stage can be emitted") {
  const Variant variant = default_variant(Arch::kGfx942, Template::kDecode);
  CHECK_THAT(emit(variant, Stage::kMlir), Contains("rocdl.mfma") && Contains("scf.while"));
  CHECK_THAT(emit(variant, Stage::kLlvm), Contains("define amdgpu_kernel void @attune_decode"));
  CHECK(emit(variant, Stage::kObject).starts_with("\177ELF"));
}

// tests/kernels compiles many more for AMD, and for Hopper when it is to run on one.
TEST_CASE("Hopper's defaults compile without spills") {
  std::vector<Variant> variants;
  for (Template kind : {Template::kPrefill, Template::kDecode}) {
    for (int head_dim : {64, 128, 256}) {
      variants.push_back(default_variant(Arch::kSm90a, kind, DataType::kBf16, head_dim, 16));
      variants.push_back(default_variant(Arch::kSm90a, kind, DataType::kFp16, head_dim, kAnyPageSize));
    }
  }
  size_t compiled = 0;
  compile_all(variants, 2, [&](size_t index, const Compilation& compilation) {
    INFO(to_string(variants[index].problem) << " " << to_string(variants[index].schedule));
    CHECK_THAT(compilation.failure, Catch::Equals(""));
    compiled += compilation.kernel.has_value();
    return true;
  });
  CHECK(compiled == variants.size());
}

}  // namespace
}  // namespace attune
