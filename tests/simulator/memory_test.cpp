// Loads and stores: their widths, their range checks, and poison.

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "support.h"

namespace attune::sim::harness {
namespace {

using Catch::Contains;
using Words = std::vector<uint32_t>;

// Sixteen words whose byte i is 0x80 + i.
Words counting_bytes() {
  Words words(16);
  for (uint32_t i = 0; i < words.size(); ++i) words[i] = 0x83828180 + i * 0x04040404;
  return words;
}

// One thread runs `body` with those bytes in memory, their first 16 in v[2:5], and a descriptor of the first
// `records` of them in s[8:11]. Returns v[8:11], which start as 1.
Words run_on_bytes(const std::string& body, int records = 64) {
  Words words = run_body(
      fmt::format("global_load_dwordx4 v[2:5], v1, s[4:5] / s_mov_b64 s[8:9], s[4:5] / s_mov_b32 s10, {} / "
                  "s_mov_b32 s11, 0x20000 / v_mov_b32 v8, 1 / v_mov_b32 v9, 1 / v_mov_b64 v[10:11], v[8:9] / "
                  "s_waitcnt 0 / {} / s_waitcnt 0 / global_store_dwordx4 v1, v[8:11], s[4:5]",
                  records, body),
      counting_bytes(), 1, {.lds_bytes = 1024, .directives = ".amdhsa_private_segment_fixed_size 16"});
  words.resize(4);
  return words;
}

}  // namespace

TEST_CASE("memory instructions have their widths", "[instructions]") {
  use_chip("mi300x");
  const Words bytes = counting_bytes();
  CHECK(
      run_on_bytes("global_load_sbyte v8, v1, s[4:5] offset:1 / global_load_ushort v9, v1, s[4:5] offset:2 / "
                   "global_load_short_d16_hi v10, v1, s[4:5]") == Words{0xffffff81, 0x8382, 0x81800000, 1});
  CHECK(run_on_bytes(
            "v_lshl_add_u64 v[6:7], s[4:5], 0, 16 / global_load_dwordx3 v[8:10], v[6:7], off offset:-12") ==
        Words{bytes[1], bytes[2], bytes[3], 1});
  CHECK(
      run_on_bytes("global_store_dword v1, v5, s[4:5] offset:4 / global_store_short_d16_hi v1, v3, s[4:5] / "
                   "global_load_dwordx2 v[8:9], v1, s[4:5]") == Words{0x83828786, bytes[3], 1, 1});
  CHECK(run_on_bytes(
            "s_load_dwordx16 s[16:31], s[4:5], 0 / s_waitcnt 0 / v_mov_b32 v8, s16 / v_mov_b32 v9, s31") ==
        Words{bytes[0], bytes[15], 1, 1});
  CHECK(run_on_bytes("global_atomic_add v9, v1, v8, s[4:5] sc0 / global_load_dword v10, v1, s[4:5]") ==
        Words{1, bytes[0], bytes[0] + 1, 1});
  CHECK(run_on_bytes("scratch_store_dwordx2 off, v[4:5], off offset:8 / scratch_load_dwordx3 v[8:10], off, "
                     "off offset:4") == Words{kPoison, bytes[2], bytes[3], 1});
  CHECK(
      run_on_bytes("global_load_ubyte v8, v1, s[4:5] offset:5 / global_load_ubyte a0, v1, s[4:5] offset:2 / "
                   "s_waitcnt 0 / v_accvgpr_read_b32 v9, a0") == Words{0x85, 0x82, 1, 1});
  CHECK(run_on_bytes(
            "global_store_byte v1, v5, s[4:5] offset:1 / global_store_byte_d16_hi v1, v5, s[4:5] offset:6 / "
            "global_store_short v1, v5, s[4:5] offset:8 / global_load_dwordx3 v[8:10], v1, s[4:5]") ==
        Words{0x83828c80, 0x878e8584, 0x8b8a8d8c, 1});
  CHECK(run_on_bytes("buffer_load_dwordx2 v[8:9], v1, s[8:11], 0 offen offset:8") ==
        Words{bytes[2], bytes[3], 1, 1});
}

TEST_CASE("scratch is addressed by an offset and a register, and each lane has its own", "[instructions]") {
  use_chip("mi300x");
  const Words bytes = counting_bytes();
  const std::string fill = "scratch_store_dwordx4 off, v[2:5], off / v_mov_b32 v6, 4 / ";
  CHECK(run_on_bytes(fill +
                     "scratch_store_dword v6, v2, off offset:4 / scratch_load_dwordx4 v[8:11], v1, off") ==
        Words{bytes[0], bytes[1], bytes[0], bytes[3]});
  CHECK(run_on_bytes(fill +
                     "scratch_load_dwordx2 v[8:9], v6, off / scratch_load_dword v10, off, off offset:12") ==
        Words{bytes[1], bytes[2], bytes[3], 1});
  CHECK(run_on_bytes(fill +
                     "scratch_load_dwordx2 a[0:1], off, off offset:8 / s_waitcnt 0 / "
                     "scratch_store_dwordx2 v1, a[0:1], off / scratch_load_dwordx4 v[8:11], off, off") ==
        Words{bytes[2], bytes[3], bytes[2], bytes[3]});
  CHECK(run_body("scratch_store_dword off, v1, off / scratch_load_dword v2, off, off / s_waitcnt 0 / "
                 "global_store_dword v1, v2, s[4:5]",
                 Words(3), 3, {.directives = ".amdhsa_private_segment_fixed_size 4"}) == Words{0, 4, 8});
}

TEST_CASE("LDS instructions have their widths and offsets", "[instructions]") {
  use_chip("mi355x");
  const Words bytes = counting_bytes();
  const std::string read = " / ds_read_b128 v[8:11], v1";
  CHECK(run_on_bytes("ds_write2_b32 v1, v2, v3 offset0:3 offset1:1" + read) ==
        Words{kPoison, bytes[1], kPoison, bytes[0]});
  CHECK(run_on_bytes("ds_write2_b64 v1, v[2:3], v[4:5] offset0:1" + read) ==
        Words{bytes[2], bytes[3], bytes[0], bytes[1]});
  CHECK(
      run_on_bytes(
          "ds_write_b16 v1, v2 offset:2 / ds_write_b16_d16_hi v1, v2 offset:4 / ds_write_b8 v1, v3 offset:9" +
          read) == Words{0x8180ffff, 0xffff8382, 0xffff84ff, kPoison});
  CHECK(run_on_bytes("ds_write_b96 v1, v[2:4] offset:512 / ds_read2st64_b64 v[8:11], v1 offset0:1") ==
        Words{bytes[0], bytes[1], kPoison, kPoison});
  CHECK(run_on_bytes("ds_write_b32 v1, v2 / ds_read_i16 v8, v1 offset:2 / ds_read_u8 v9, v1 offset:1 / "
                     "ds_read_u16_d16_hi v10, v1") == Words{0xffff8382, 0x81, 0x81800000, 1});
  CHECK(run_on_bytes("ds_write_b8_d16_hi v1, v3 offset:1" + read) ==
        Words{0xffff86ff, kPoison, kPoison, kPoison});
  CHECK(run_on_bytes("ds_write2st64_b32 v1, v2, v3 offset0:3 offset1:1 / ds_read_b64 v[8:9], v1 offset:256 / "
                     "ds_read_b64 v[10:11], v1 offset:768") == Words{bytes[1], kPoison, bytes[0], kPoison});
  CHECK(run_on_bytes("ds_write_b32 v1, v2 offset:256 / ds_write_b32 v1, v3 offset:768 / "
                     "ds_read2st64_b32 v[8:9], v1 offset0:3 offset1:1") == Words{bytes[1], bytes[0], 1, 1});
}

TEST_CASE("a buffer's range check is for each dword", "[instructions]") {
  use_chip("mi355x");
  const Words bytes = counting_bytes();
  CHECK(run_on_bytes("buffer_load_dwordx4 v[8:11], v1, s[8:11], 0 offen offset:4", 12) ==
        Words{bytes[1], bytes[2], 0, 0});
  CHECK(run_on_bytes(
            "buffer_store_dwordx2 v[8:9], v1, s[8:11], 0 offen / global_load_dwordx4 v[8:11], v1, s[4:5]",
            4) == Words{1, bytes[1], bytes[2], bytes[3]});
  CHECK(run_on_bytes("s_mov_b32 m0, 16 / s_nop 0 / buffer_load_dwordx4 v1, s[8:11], 0 offen offset:16 lds / "
                     "s_waitcnt 0 / "
                     "ds_read_b128 v[8:11], v1 offset:32",
                     24) == Words{bytes[4], bytes[5], 0, 0});
}

TEST_CASE("a global load to LDS adds its immediate to both addresses", "[instructions]") {
  use_chip("mi355x");
  const Words bytes = counting_bytes();
  const std::string load = "v_mov_b64 v[6:7], s[4:5] / s_mov_b32 m0, 16 / s_nop 0 / global_load_lds_";
  CHECK(run_on_bytes(load + "dword v[6:7], off offset:8 / s_waitcnt 0 / ds_read_b32 v8, v1 offset:24") ==
        Words{bytes[2], 1, 1, 1});
  CHECK(run_on_bytes(load +
                     "dwordx4 v[6:7], off offset:16 / s_waitcnt 0 / ds_read_b128 v[8:11], v1 offset:32") ==
        Words{bytes[4], bytes[5], bytes[6], bytes[7]});
}

TEST_CASE("swizzling is ignored without an index, and refused with one", "[instructions]") {
  const std::string load = "s_or_b32 s9, s9, 0xc0200000 / buffer_load_dwordx4 v[8:11], v1, s[8:11], 0 ";
  use_chip("mi355x", ATTUNE_SIM_CHECK_ALL, true);
  const Words bytes = counting_bytes();
  CHECK(run_on_bytes(load + "offen offset:16") == Words{bytes[4], bytes[5], bytes[6], bytes[7]});
  CHECK_THAT(attune_sim_findings(), Contains("swizzled"));
  CHECK_THROWS_WITH(run_on_bytes(load + "idxen"), Contains("unsupported buffer descriptor"));
}

TEST_CASE("packed atomics round each half to nearest even", "[instructions]") {
  use_chip("mi355x");
  const auto sum = [](const std::string& atomic, uint32_t old, uint32_t added) {
    return run_body(fmt::format("s_mov_b64 s[8:9], s[4:5] / s_mov_b32 s10, 4 / s_mov_b32 s11, 0x20000 / "
                                "v_mov_b32 v2, {} / {}",
                                added, atomic),
                    {old}, 1)[0];
  };
  // The low half is 1 + 2^-8, which is a tie, and the high half is 2 - 3.
  CHECK(sum("global_atomic_pk_add_bf16 v1, v2, s[4:5]", 0x40003f80, 0xc0403b80) == 0xbf803f80);
  CHECK(sum("buffer_atomic_pk_add_bf16 v2, v1, s[8:11], 0 offen", 0x40003f81, 0xc0403b80) == 0xbf803f82);
  CHECK(sum("global_atomic_pk_add_f16 v1, v2, s[4:5]", 0x40003c01, 0xc2001000) == 0xbc003c02);
}

TEST_CASE("what was never written reads as poison") {
  use_chip("mi300x");
  CHECK(run_on_bytes(
            "v_mov_b32 v8, v40 / v_mov_b32 v9, s40 / v_accvgpr_read_b32 v10, a3 / ds_read_b32 v11, v1") ==
        Words(4, kPoison));
  CHECK(Buffer(12).read<uint32_t>() == Words(3, kPoison));
}

TEST_CASE("an access outside an allocation is caught to the byte") {
  use_chip("mi300x", 0);
  CHECK_NOTHROW(run_on_bytes("global_load_dword v8, v1, s[4:5] offset:60 / ds_read_u8 v9, v1 offset:1023"));
  CHECK_THROWS_WITH(run_on_bytes("global_load_dword v8, v1, s[4:5] offset:61"),
                    Contains("lane 0 reads 4 bytes") && Contains("offset 61 of the 64-byte allocation") &&
                        Contains("`global_load_dword v8") && Contains("body.s:9") &&
                        Contains("wave 0 of workgroup (0, 0, 0)"));
  CHECK_THROWS_WITH(run_on_bytes("global_store_byte v1, v8, s[4:5] offset:-1"),
                    Contains("writes 1 bytes") && Contains("offset -1 of"));
  CHECK_THROWS_WITH(run_on_bytes("buffer_load_dword v8, off, s[8:11], 0 offset:64", 68),
                    Contains("offset 64 of"));
  CHECK_THROWS_WITH(run_on_bytes("s_load_dwordx2 s[16:17], s[4:5], 60"), Contains("offset 60 of"));
  CHECK_THROWS_WITH(run_on_bytes("ds_write_b16 v1, v8 offset:1023"),
                    Contains("offset 1023 of 1024 bytes of LDS"));
  CHECK_THROWS_WITH(run_on_bytes("scratch_load_dword v8, off, off offset:13"),
                    Contains("16 bytes of scratch"));

  use_chip("mi300x", 0, true);
  CHECK(run_on_bytes("global_load_dword v8, v1, s[4:5] offset:61")[0] == kPoison);
  CHECK_THAT(attune_sim_findings(), Catch::StartsWith("access outside an allocation"));
}

TEST_CASE("a kernel that cannot run fails with its position") {
  use_chip("mi300x");
  CHECK_THROWS_WITH(run_body("s_nop 0 / v_add_f64 v[2:3], v[2:3], v[2:3]", {0}),
                    Contains("unsupported instruction") && Contains("`v_add_f64") && Contains("body.s:2"));
  CHECK_THROWS_WITH(run_body(".long 0xffffffff", {0}), Contains(".long 0xffffffff"));
  CHECK_THROWS_WITH(run_body("s_branch 1000", {0}), Contains("outside the kernel's code"));
  CHECK_THROWS_WITH(run_body("v_accvgpr_write_b32 a64, 0", {0}), Contains("65 AGPRs"));
  use_chip("mi300x", 0);
  CHECK_THROWS_WITH(run_body("again: s_branch again", {0}), Contains("has not ended"));
}

}  // namespace attune::sim::harness
