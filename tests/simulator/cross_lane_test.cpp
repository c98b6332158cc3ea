#include <catch2/catch.hpp>

#include <functional>

#include "support.h"

namespace attune::sim::harness {
namespace {

// The instruction finds 100 + lane in v2, and 200 + lane in v3, which is its result.
void check_lanes(const std::string& instruction, const std::function<uint32_t(int lane)>& expected) {
  INFO(instruction);
  std::vector<uint32_t> wanted(64);
  for (int lane = 0; lane < 64; ++lane) wanted[lane] = expected(lane);
  CHECK(run_body("v_add_u32 v2, 100, v0 / v_add_u32 v3, 200, v0 / s_nop 4 / " + instruction +
                     " / s_waitcnt 0 / s_mov_b64 exec, -1 / global_store_dword v1, v3, s[4:5]",
                 std::vector<uint32_t>(64)) == wanted);
}

}  // namespace

TEST_CASE("DPP routes lanes", "[instructions]") {
  use_chip("mi300x");
  const std::string move = "v_mov_b32_dpp v3, v2 ";
  check_lanes(move + "quad_perm:[1,0,3,2]", [](int lane) { return 100 + (lane ^ 1); });
  check_lanes("v_add_u32_dpp v3, v2, v3 quad_perm:[1,0,3,2]",
              [](int lane) { return 300 + lane + (lane ^ 1); });
  check_lanes("v_max_i32_dpp v3, v2, v2 quad_perm:[2,3,0,1]", [](int lane) { return 100 + (lane | 2); });
  check_lanes("v_sub_u32 v2, 1, v0 / s_nop 1 / v_min_i32_dpp v3, v2, v2 quad_perm:[2,3,0,1] bound_ctrl:1",
              [](int lane) { return 1 - (lane | 2); });
  check_lanes(move + "row_shr:1", [](int lane) { return lane % 16 == 0 ? 200 + lane : 99 + lane; });
  check_lanes(move + "row_shl:2 bound_ctrl:1", [](int lane) { return lane % 16 >= 14 ? 0 : 102 + lane; });
  check_lanes(move + "row_ror:4", [](int lane) { return 100 + lane / 16 * 16 + (lane + 12) % 16; });
  check_lanes(move + "row_mirror bank_mask:0x1",
              [](int lane) { return lane % 16 < 4 ? 100 + (lane ^ 15) : 200 + lane; });
  check_lanes(move + "row_half_mirror", [](int lane) { return 100 + (lane ^ 7); });
  check_lanes(move + "row_bcast:15 row_mask:0xa",
              [](int lane) { return lane & 16 ? 99 + lane / 16 * 16 : 200 + lane; });
  check_lanes(move + "row_bcast:31 row_mask:0xc", [](int lane) { return lane >= 32 ? 131 : 200 + lane; });
  check_lanes(move + "wave_shr:1", [](int lane) { return lane == 0 ? 200 : 99 + lane; });
  check_lanes("s_mov_b64 exec, -2 / " + move + "row_newbcast:0",
              [](int lane) { return lane < 16 ? 200 + lane : 100 + lane / 16 * 16; });
}

TEST_CASE("permutes and swaps route lanes", "[instructions]") {
  use_chip("mi355x");
  check_lanes("ds_bpermute_b32 v3, v1, v2 offset:4", [](int lane) { return 100 + (lane + 1) % 64; });
  check_lanes("ds_permute_b32 v3, v1, v2 offset:4", [](int lane) { return 100 + (lane + 63) % 64; });
  check_lanes("s_mov_b64 exec, 3 / ds_bpermute_b32 v3, v1, v2 offset:4", [](int lane) {
    return lane == 0 ? 101 : lane == 1 ? 0 : 200 + lane;
  });
  check_lanes("ds_swizzle_b32 v3, v2 offset:swizzle(SWAP,16)", [](int lane) { return 100 + (lane ^ 16); });
  check_lanes("ds_swizzle_b32 v3, v2 offset:swizzle(QUAD_PERM,3,3,0,0)",
              [](int lane) { return 100 + (lane & 2 ? lane & ~3 : lane | 3); });
  check_lanes("v_permlane32_swap_b32 v3, v2",
              [](int lane) { return lane < 32 ? 200 + lane : 100 + lane - 32; });
  check_lanes("v_permlane16_swap_b32 v2, v3",
              [](int lane) { return lane & 16 ? 200 + lane : 100 + lane + 16; });
}

TEST_CASE("lanes are read, written, counted and masked", "[instructions]") {
  use_chip("mi300x");
  check_lanes("v_readlane_b32 s8, v2, 37 / s_nop 1 / v_writelane_b32 v3, s8, 5",
              [](int lane) { return lane == 5 ? 137 : 200 + lane; });
  check_lanes("s_mov_b64 exec, 24 / v_readfirstlane_b32 s8, v2 / s_nop 1 / v_mov_b32 v3, s8",
              [](int lane) { return lane == 3 || lane == 4 ? 103 : 200 + lane; });
  check_lanes("v_mbcnt_lo_u32_b32 v3, -1, 0 / v_mbcnt_hi_u32_b32 v3, -1, v3", [](int lane) { return lane; });
  check_lanes("v_cmpx_gt_u32 vcc, 40, v0 / v_mov_b32 v3, 7",
              [](int lane) { return lane < 40 ? 7 : 200 + lane; });
}

}  // namespace attune::sim::harness
