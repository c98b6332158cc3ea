// What the commands write, and what they must leave alone.
#include <fmt/format.h>

#include "core/pack.h"
#include "db/sharing.h"
#include "shell.h"
#include "tests/db/sample_rows.h"

namespace attune {
namespace {

using Catch::Contains;

const std::string kPack = "attune pack --arch gfx942 --problem head_dim=32,head_dim_v=32 ";

struct Outputs : Shell {
  Outputs() {
    for (const char* name : {"a.db", "team.db"})
      Database::writer(*this / name).insert(sample_win(sample_run(name), "first", 1, 2));
  }

  // Each takes the output's name next, and writes the same bytes each time.
  std::vector<std::string> writers = {
      "attune db export a.db -o ", "attune report --db a.db -o ", kPack + "-o ",
      "attune generate --arch gfx942 --template decode --head-dim 32 --emit asm -o ",
      "attune tune --workload shapes.csv --budget 0 --arch gfx942 --emit-job "};
};

TEST_CASE_METHOD(Outputs, "no command replaces a database with another kind of file, or adds one to it") {
  const std::string before = read_file(*this / "team.db");
  must("ln -s team.db link; " + writers.back() + "t.job");
  writers.insert(writers.end(), {"attune run --device sim:mi300x --inputs shapes.csv -o ",
                                 "attune-worker --job t.job --device sim:mi300x --results ",
                                 "attune-worker --job t.job --device sim:mi300x --results r.tsv --pack "});
  for (const std::string& writer : writers) {
    for (const char* output : {"team.db", "link", "- >> team.db"})
      refuses(writer + output, "is a tuning database");
  }
  CHECK(read_file(*this / "team.db") == before);
}

TEST_CASE_METHOD(Outputs, "standard output gets just the file, after what it holds already") {
  writers.insert(writers.end(), {"attune db merge a.db -o ", "attune db import a.tsv -o "});
  must("attune db export a.db -o a.tsv");
  for (const std::string& writer : writers) {
    CAPTURE(writer);
    const std::string bytes = must(writer + "- | cat");
    must("rm -f file; " + writer + "file");
    if (is_database(*this / "file")) {
      CHECK(export_text(Database::reader(write("copy.db", bytes))) == read_file(*this / "a.tsv"));
    } else {
      CHECK((bytes == read_file(*this / "file")));
    }
    must(fmt::format("echo earlier > log; {0}/dev/stdout >> log; {0}/dev/fd/3 3>> log", writer));
    CHECK((read_file(*this / "log") == fmt::format("earlier\n{0}{0}", bytes)));
  }
  CHECK_FALSE(std::filesystem::exists(*this / "-"));
  CHECK_THAT(run(kPack + "-o - > k.pack").errors, Contains("kernels: "));
  CHECK((must(kPack + "-o /dev/fd/3 3>&1 | cat") == read_file(*this / "k.pack")));
  CHECK((must("mkfifo pipe; cat pipe & " + kPack + "-o pipe > /dev/null; wait") ==
         read_file(*this / "k.pack")));
  refuses("attune library --arch gfx942 --problem head_dim=32,head_dim_v=32 -o -", "a library is a folder");
}

TEST_CASE_METHOD(Outputs, "an output that is a link to no file yet stays a link") {
  must("mkdir links; ln -s ../new.tsv links/latest; attune db export a.db -o links/latest");
  CHECK(std::filesystem::is_symlink(*this / "links/latest"));
  CHECK(read_file(*this / "new.tsv") == must("attune db export a.db"));
}

TEST_CASE_METHOD(Outputs, "a worker sends its results or its pack down a pipe") {
  must(writers.back() + "t.job");
  const std::string worker = "attune-worker --job t.job --device sim:mi300x ";
  must(worker + "--results - | tee r.tsv | attune db import -o new.db /dev/stdin");
  CHECK(find_winners(Database::reader(*this / "new.db").decisive_rows()).winners.size() == 2);
  CHECK(parse_pack(must(worker + "--results r.tsv --pack -")).tuned.size() == 2);
  refuses(worker + "--results - --pack -", "only one of");
  must("for run in 1 2; do " + worker + "--results -; done > both.tsv; attune db import -o both.db both.tsv");
  CHECK(Database::reader(*this / "both.db").size() == 2 * Database::reader(*this / "new.db").size());
  refuses(worker + "--results later.tsv --pack missing/k.pack", "cannot write missing/k.pack: No such file");
}

TEST_CASE_METHOD(Outputs, "a signal ends a command at once, and leaves no temporary file") {
  const std::string signal = GENERATE("INT", "TERM", "HUP");
  // Each tool has a child that makes files for as long as it can. It signals attune, and would never end.
  write("tool",
        "#!/bin/sh\n[ \"$1\" = --version ] && echo 'release 12.8, V12.8.1' && exit\n"
        "(while true > \"$TMPDIR/$((n += 1))\"; do :; done) &\n"
        "until [ -e \"$TMPDIR/500\" ]; do :; done; kill -" +
            signal + " $ATTUNE_PID; exec sleep 1000\n");
  must("chmod +x tool; mkdir tmp");
  const std::string with_tool =
      "export ATTUNE_PID=$$ TMPDIR=$PWD/tmp CXX=$PWD/tool ATTUNE_PTXAS=$PWD/tool; exec env --default-signal "
      "attune ";
  for (const char* command : {"library --arch gfx942 -o out", "pack --arch sm_90a -o out"}) {
    CAPTURE(signal, command);
    CHECK(run(with_tool + command + " --problem head_dim=32,head_dim_v=32").signal != 0);
    CHECK(must("ls -A tmp").empty());
  }
}

TEST_CASE_METHOD(Shell,
                 "no control code in a stranger's rows reaches the terminal, and each survives an export") {
  // ESC, a bell, DEL, CSI in UTF-8 and as one byte, and an override of the direction of writing.
  const std::vector<std::string> codes = {"\033", "\a", "\x7F", "\xC2\x9B", "\x9B", "\xE2\x80\xAE"};
  std::string text = "=caf\xC3\xA9";
  for (const std::string& code : codes) text += code + "[2J";
  Run stranger = sample_run(text);
  stranger.model = stranger.driver = stranger.compiler = text;
  std::vector<Measurement> rows = sample_win(stranger, text, 1, 2);
  rows.push_back(sample_row(stranger, "failed", 1, Status::kWrong));
  rows.back().problem = rows.back().detail = text + "\\x1b ";
  Database::writer(*this / "t.db").insert(rows);
  Database::writer(*this / "empty.db");
  for (const char* command :
       {"db export t.db", "db show t.db", "db show t.db --csv", "db show t.db --json", "db check t.db",
        "db diff t.db empty.db", "report --db t.db -o -", "pack --db t.db -o t.pack"}) {
    CAPTURE(command);
    const Result result = run(std::string("attune ") + command);
    CHECK_THAT(result.output + result.errors, Contains("caf\xC3\xA9") || Contains("caf\\u00e9"));
    for (const std::string& code : codes) CHECK_THAT(result.output + result.errors, !Contains(code));
  }
  CHECK_THAT(must("attune db export t.db | tee t.tsv"), !Contains("\t="));
  must("attune db import -o copy.db t.tsv");
  std::ranges::sort(rows);
  CHECK(Database::reader(*this / "copy.db").decisive_rows() == rows);
}

TEST_CASE_METHOD(Shell, "binary output is not sent to a terminal") {
  const Result result = run("script -qec '" + kPack + "-o -' /dev/null");
  CHECK(result.status == 2);
  CHECK_THAT(result.output, Contains("is a terminal"));
}

}  // namespace
}  // namespace attune
