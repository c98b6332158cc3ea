// attune sim run and attune sim profile.

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "support.h"

namespace attune::sim::harness {
namespace {

using Catch::Contains;

constexpr const char* kLaunch = R"({
  "grid": [1], "block": [2],
  "buffers": {"words": {"file": "in.bin", "bytes": 10, "fill": 46, "output": "out.bin"}},
  "arguments": [{"buffer": "words"}, {"i32": 1}]
})";

struct Folder : Scratch {
  Folder() { write("in.bin", "abcdefgh"); }

  // The kernel adds its argument to each word.
  Outcome run(const std::string& words, const std::string& launch = kLaunch,
              const std::string& wait = "s_waitcnt 0") const {
    if (!std::filesystem::exists(path("kernel.co"))) {
      write("kernel.co",
            assemble("mi355x", "global_load_dword v2, v1, s[4:5] / " + wait +
                                   " / v_add_u32 v2, s6, v2 / global_store_dword v1, v2, s[4:5]"));
    }
    return run_command("('" ATTUNE_BINARY_DIR "/bin/attune' sim " + words + " '" + path("kernel.co") +
                       "' --launch '" + write("launch.json", launch) + "')");
  }

  void check_refused(const Outcome& outcome, const std::string& cause) const {
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.output, Contains(cause));
    CHECK(std::ranges::count(outcome.output, '\n') == 1);
    CHECK(!std::filesystem::exists(path("out.bin")));
  }
};

}  // namespace

TEST_CASE_METHOD(Folder, "sim run executes a described launch") {
  CHECK(run("run").status == 0);
  CHECK(read_file(path("out.bin")) == "bbcdffgh..");
}

TEST_CASE_METHOD(Folder,
                 "sim run replaces neither its code nor its launch, and keeps standard output clean") {
  const auto writing = [](const std::string& output) {
    std::string launch = kLaunch;
    return launch.replace(launch.find("out.bin"), 7, output);
  };
  for (const char* input : {"kernel.co", "launch.json"})
    check_refused(run("run", writing(input)), "is an input");
  CHECK(run("run > '" + path("printed") + "'", writing("-")).status == 0);
  CHECK(read_file(path("printed")) == "bbcdffgh..");
}

TEST_CASE_METHOD(Folder, "sim run stops at a finding unless told to go on") {
  const Outcome stopped = run("run", kLaunch, "s_nop 0");
  CHECK(stopped.status == 1);
  CHECK_THAT(stopped.output, Contains("missing s_waitcnt") && Contains("body.s:3"));
  CHECK(!std::filesystem::exists(path("out.bin")));
  CHECK(run("run --checks wait-states,disputed").status == 0);
  const Outcome continued = run("run --keep-going --json");
  CHECK(continued.status == 0);
  CHECK_THAT(nlohmann::json::parse(continued.output)["findings"][0]["finding"],
             Contains("missing s_waitcnt"));
}

TEST_CASE_METHOD(Folder, "sim profile prints an estimate") {
  CHECK_THAT(run("profile").output,
             Contains("estimated_time_us") && Contains("memory_latency") && Contains("body.s:2"));
  CHECK(nlohmann::json::parse(run("profile --json").output)["chip"] == "mi355x");
  CHECK(!std::filesystem::exists(path("out.bin")));
}

TEST_CASE_METHOD(Folder, "sim refuses bad input in one line") {
  const auto with = [](const std::string& members) {
    return R"({"grid": [1], "block": [1], )" + members + "}";
  };
  check_refused(run("run", "{"), "is not JSON");
  check_refused(run("run", R"({"block": [1]})"), "grid is missing");
  check_refused(run("run", R"({"grid": [0], "block": [1]})"), "each extent");
  check_refused(run("run", R"({"grid": [1], "block": [600]})"), "its bound is 512");
  check_refused(run("run", with(R"("gird": 1)")), "unknown key 'gird'");
  check_refused(run("run", with(R"("kernel": "other")")), "one of the kernels test");
  check_refused(run("run", with(R"("arguments": [{"buffer": "x"}])")), "unknown buffer 'x'");
  check_refused(run("run", with(R"("arguments": [{"i32": 0.5}])")), "arguments[0].i32 must be an integer");
  check_refused(run("run", with(R"("buffers": {"x": {"file": "absent"}})")), "cannot read");
  check_refused(run("run", with(R"("buffers": {"x": {"i32": [1, 2], "bytes": 4}})")),
                "smaller than its contents");
  check_refused(run("run --checks speed"), "not 'speed'");

  const std::string code = read_file(path("kernel.co"));
  for (const size_t size : {size_t{0}, size_t{100}, code.size() / 2, code.size() - 1}) {
    write("kernel.co", code.substr(0, size));
    check_refused(run("profile"), "not a usable AMDGPU code object");
  }
}

}  // namespace attune::sim::harness
