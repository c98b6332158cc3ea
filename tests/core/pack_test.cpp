#include <catch2/catch.hpp>

#include <limits>

#include "core/measurement.h"
#include "core/text/row_text.h"
#include "core/work_list.h"
#include "tests/core/sample_pack.h"

namespace attune {
namespace {

using Catch::Contains;

TEST_CASE("a pack reads back as it was written") {
  CHECK(parse_pack(serialize(sample_pack())) == sample_pack());
}

TEST_CASE("a pack holds once the code that its kernels share") {
  const std::string bytes = serialize(sample_pack());
  const std::string append = sample_kernel("any", 16).entries.at(Role::kAppend).code.bytes();
  REQUIRE(bytes.find(append) != std::string::npos);
  CHECK(bytes.find(append) == bytes.rfind(append));
}

TEST_CASE("a pack that is cut anywhere, or has any byte changed, is refused") {
  const std::string bytes = serialize(sample_pack());
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 0x10;
    REQUIRE_THROWS_AS(parse_pack(changed), InputError);
    REQUIRE_THROWS_AS(parse_pack(bytes.substr(0, at)), InputError);
  }
}

TEST_CASE("foreign and newer packs are told apart from damaged ones") {
  std::string bytes = serialize(sample_pack());
  CHECK_THROWS_WITH(parse_pack("SQLite format 3"), "not an attune pack");
  CHECK_THROWS_WITH(parse_pack(bytes.substr(0, 100)), Contains("cut short"));
  bytes[8] = 99;
  CHECK_THROWS_WITH(parse_pack(bytes), Contains("from a newer attune"));
}

TEST_CASE("a pack with a right checksum and wrong contents is refused") {
  Pack pack = sample_pack();
  SECTION("a kernel that is not there") { pack.tuned[0].kernel = 3; }
  SECTION("a default that is not there") { pack.defaults[0] = 3; }
  SECTION("a missing entry point") { pack.kernels[1].entries.erase(Role::kAppend); }
  SECTION("no splits") { pack.tuned[0].splits = 0; }
  SECTION("no rows") { pack.kernels[0].rows_per_workgroup = 0; }
  SECTION("heads that do not divide") { pack.tuned[0].shape.heads_kv = 3; }
  CHECK_THROWS_AS(parse_pack(serialize(pack)), InputError);
}

TEST_CASE("a measurement's text keeps every character and every bit") {
  const Measurement row{.run = {new_run_id(), "gfx942", 304, "tab\there", "back\\tslash", "line\r\nbreak"},
                        .splits = 3,
                        .status = Status::kWrong,
                        .median_us = 0.1 + 0.2,
                        .error = std::numeric_limits<double>::infinity(),
                        .detail = "ends with \\"};
  const std::string line = to_string(row);
  CHECK(line.find('\n') == std::string::npos);
  CHECK(parse_measurement(line) == row);
  CHECK_THROWS_WITH(parse_measurement(line + "\tmore"), Contains("too many columns"));
  CHECK_THROWS_WITH(parse_measurement("gfx942\t304"), Contains("ends before its column problem"));
}

TEST_CASE("a pack's names bring no control code into a message") {
  Pack pack = sample_pack();
  pack.kernels[0].schedule = "a\033[2J\xC2\x9B";
  CHECK(parse_pack(serialize(pack)).kernels[0].schedule == "a?[2J??");
}

TEST_CASE("a pack keeps a winner's work list and mixed lengths") {
  Pack pack = sample_pack();
  pack.tuned.push_back({2, 304, with_lengths(kSampleShape, {{1, 300}, {64, 64}}), listed(2048)});
  CHECK(parse_pack(serialize(pack)) == pack);
}

}  // namespace
}  // namespace attune
