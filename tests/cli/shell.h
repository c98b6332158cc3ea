#pragma once

#include <catch2/catch.hpp>
#include <sys/wait.h>

#include <algorithm>
#include <string>

#include "tests/scratch_folder.h"

namespace attune {

// Runs command lines in a scratch folder that holds shapes.csv, with the built programs on PATH.
class Shell : public ScratchFolder {
 public:
  struct Result {
    int status = 0;
    std::string output, errors;
  };

  Shell() {
    write("shapes.csv",
          "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim\n1,4,2,1,512,64\n3,4,2,1,200,64\n");
  }

  Result run(const std::string& line) const {
    const ScratchFolder logs;
    const std::string script = "cd '" + path().string() +
                               "' && PATH='" ATTUNE_BINARY_DIR "/bin':$PATH && { " + line + "\n} >'" +
                               (logs / "out").string() + "' 2>'" + (logs / "err").string() + "'";
    // NOLINTNEXTLINE(bugprone-command-processor): the lines are the tests' own.
    const int status = std::system(script.c_str());
    return {WEXITSTATUS(status), read_file(logs / "out"), read_file(logs / "err")};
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
