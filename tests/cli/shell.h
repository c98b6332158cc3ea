#pragma once

#include <catch2/catch.hpp>

#include <algorithm>
#include <string>

#include "core/process/child.h"
#include "tests/scratch_folder.h"

namespace attune {

// Runs command lines in a scratch folder that holds shapes.csv, with the built programs on PATH.
class Shell : public ScratchFolder {
 public:
  using Result = ProgramResult;

  Shell() {
    write("shapes.csv",
          "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim\n1,4,2,1,512,64\n3,4,2,1,200,64\n");
  }

  Result run(const std::string& line) const {
    return run_program({"sh", "-c", "PATH='" ATTUNE_BINARY_DIR "/bin':$PATH\n" + line}, path());
  }

  // The line must succeed. Returns its output.
  std::string must(const std::string& line) const {
    const Result result = run(line);
    CAPTURE(line, result.output, result.errors);
    REQUIRE(result.status == 0);
    return result.output;
  }

  // The line must fail as bad input does: status 2, one line that names the cause, and no new file.
  void refuses(const std::string& line, const std::string& cause) const {
    const auto files_before = files();
    const Result result = run(line);
    CAPTURE(line, result.errors);
    CHECK(result.status == 2);
    CHECK(result.output.empty());
    CHECK(std::ranges::count(result.errors, '\n') == 1);
    CHECK_THAT(result.errors, Catch::Contains(cause));
    CHECK(files() == files_before);
  }
};

inline const std::string kTune = "attune tune --workload shapes.csv --device sim:mi300x ";

}  // namespace attune
