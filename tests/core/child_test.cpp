#include "core/process/child.h"

#include <catch2/catch.hpp>
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <map>

#include "tests/scratch_folder.h"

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

TEST_CASE("a child's answer may hold any bytes, and its error keeps its kind") {
  const std::string bytes = std::string("a\n\0\xFF", 4) + std::string(1 << 20, '\n');
  CHECK((in_child([&] { return std::string(bytes); }) == bytes));
  CHECK_THROWS_AS(in_child([]() -> std::string { throw InputError("bad"); }), InputError);
  CHECK_THROWS_WITH(in_child([]() -> std::string { std::abort(); }), "a child process died: Aborted");
}

TEST_CASE("a child dies with its parent") {
  Child parent([](Channel& test) {
    const Child child([&](Channel&) {
      test.send('=');
      pause();
    });
    pause();
  });
  REQUIRE(parent.channel().receive());
  parent.stop();
  // The grandchild holds the other end too, so this closes only when it has died.
  pollfd channel{parent.channel().descriptor(), POLLIN, 0};
  REQUIRE(poll(&channel, 1, 60'000) == 1);
  CHECK_FALSE(parent.channel().receive());
}

TEST_CASE("a program's status, signal and outputs come back, and a missing one is named") {
  const ScratchFolder folder;
  folder.write("here", "note\nmore\n");
  const ProgramResult result =
      run_program({"sh", "-c", "cat here >&2; head -c 1000000 /dev/zero; exit 3"}, folder.path());
  CHECK(result.status == 3);
  CHECK((result.output == std::string(1000000, '\0')));
  CHECK(result.cause() == "note");
  CHECK(run_program({"sh", "-c", "kill -KILL $$"}).cause() == "Killed");
  CHECK_THROWS_WITH(run_program({"attune-absent"}), "cannot run attune-absent: No such file or directory");
}

}  // namespace
}  // namespace attune
