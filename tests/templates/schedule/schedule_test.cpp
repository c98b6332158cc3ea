#include "templates/schedule/schedule.h"

#include <catch2/catch.hpp>

namespace attune {
namespace {

constexpr Template kPrefill = Template::kPrefill, kDecode = Template::kDecode;

TEST_CASE("a schedule's name gives it back") {
  const Schedule schedule{kDecode, 2, 16, 64, 3, 16, true, true};
  CHECK(parse_schedule(to_string(schedule)) == schedule);
  CHECK_THROWS_WITH(parse_schedule("warps=4"), Catch::Contains("unknown key 'warps'"));
}

// Databases and packs store these names. Members after those listed here take their defaults.
TEST_CASE("released schedule names keep their meaning and their spelling") {
  const auto [name, schedule] = GENERATE(table<std::string, Schedule>({
      {"template=prefill,waves=8,rows_per_wave=32,keys_per_block=64,stages=2,matrix_rows=32,stagger=1",
       {kPrefill, 8, 32, 64, 2, 32, true, false, 1, false}},
      {"template=prefill,waves=8,rows_per_wave=16,keys_per_block=32,stages=2,matrix_rows=64,stagger=0,"
       "persistent=1,channel_parts=2",
       {kPrefill, 8, 16, 32, 2, 64, false, true, 2, false}},
      {"template=decode,waves=4,rows_per_wave=16,keys_per_block=128,stages=1,matrix_rows=16,stagger=0",
       {kDecode, 4, 16, 128, 1, 16, false, false, 1, false}},
      {"template=decode,waves=2,rows_per_wave=16,keys_per_block=128,stages=3,matrix_rows=16,stagger=0,"
       "channel_parts=2,shares_weights=1",
       {kDecode, 2, 16, 128, 3, 16, false, false, 2, true}},
  }));
  CHECK(parse_schedule(name) == schedule);
  CHECK(to_string(schedule) == name);
}

}  // namespace
}  // namespace attune
