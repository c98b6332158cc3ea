#include "generator/child_process.h"

#include <catch2/catch.hpp>
#include <unistd.h>

#include <cstdio>
#include <map>

namespace attune {
namespace {

TEST_CASE("each child's outcome comes back, whether it returns, throws or aborts") {
  std::map<size_t, ChildResult> results;
  const auto work = [](size_t index) {
    if (index == 1) throw std::runtime_error("no such thing");
    if (index == 2) {
      std::fputs("LLVM ERROR: out of registers\nand more\n", stderr);
      std::abort();
    }
    return std::string(index * 100000, 'x');  // More than a pipe holds.
  };
  run_in_children(5, 2, work, [&](size_t index, ChildResult result) {
    results[index] = std::move(result);
    return true;
  });
  REQUIRE(results.size() == 5);
  for (size_t index : {0, 3, 4}) {
    CHECK(results[index].succeeded);
    CHECK(results[index].output.size() == index * 100000);
  }
  CHECK_FALSE(results[1].succeeded);
  CHECK(results[1].output == "no such thing");
  CHECK_FALSE(results[2].succeeded);
  CHECK(results[2].output == "the compiler died (Aborted): LLVM ERROR: out of registers");
}

TEST_CASE("stopping kills the children that are still at work") {
  int finished = 0;
  const auto work = [](size_t index) {
    if (index > 0) pause();
    return std::string();
  };
  run_in_children(100, 3, work, [&](size_t, const ChildResult&) { return ++finished < 1; });
  CHECK(finished == 1);
}

}  // namespace
}  // namespace attune
