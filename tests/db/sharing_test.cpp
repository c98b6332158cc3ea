#include "db/sharing.h"

#include <catch2/catch.hpp>

#include <random>

#include "core/text/row_text.h"
#include "db/schema.h"
#include "tests/db/sample_rows.h"
#include "tests/scratch_folder.h"

namespace attune {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

std::string text_of(const fs::path& path) { return export_text(Database::reader(path)); }

// Three databases whose rows overlap.
struct Files : ScratchFolder {
  Files() {
    std::seed_seq seed{5};
    std::mt19937 random(seed);
    for (const fs::path& path : {a, b, c}) {
      Database::writer(path).write([&](DatabaseWriter& writer) {
        for (int count = 0; count < 60; ++count) {
          const std::string schedule = "s" + std::to_string(random() % 5);
          writer.add(sample_row(sample_run(std::to_string(random() % 4)), schedule, 1 + random() % 4 / 3.0,
                                Status::kVerified));
        }
        writer.add(sample_kernel(path.stem(), 16));
      });
    }
  }

  fs::path merged(const std::vector<fs::path>& inputs) {
    const fs::path output = *this / ("merged" + std::to_string(files()));
    merge(output, inputs);
    return output;
  }

  fs::path a = *this / "a.db", b = *this / "b.db", c = *this / "c.db";
};

TEST_CASE_METHOD(Files,
                 "merging is commutative, associative and idempotent, and leaves its inputs untouched") {
  const std::string bytes_before = read_file(a);
  CHECK(text_of(merged({a, b})) == text_of(merged({b, a})));
  CHECK(text_of(merged({merged({a, b}), c})) == text_of(merged({a, merged({b, c})})));
  CHECK(text_of(merged({a, a})) == text_of(a));
  const Database both = Database::reader(merged({a, b}));
  const Difference difference = diff(Database::reader(a), both);
  CHECK(difference.rows_only_before == 0);
  CHECK(difference.rows_only_after > 0);
  CHECK(difference.rows_only_after < Database::reader(b).size());
  CHECK(both.stored_kernel(sample_row(sample_run(""), "b", 1)) == sample_kernel("b", 16));
  CHECK(diff(both, Database::reader(merged({b, a}))).changes.empty());
  CHECK(read_file(a) == bytes_before);
}

TEST_CASE_METHOD(Files, "a merge keeps the output's own rows, and adds all of its inputs or none") {
  const std::string expected = text_of(merged({a, b}));
  const std::vector<fs::path> with_a_bad_one = {c, write("bad.db", "not a database")};
  CHECK_THROWS_WITH(merge(a, std::vector{b, a}), Contains("both the output and an input"));
  CHECK_THROWS_AS(merge(a, with_a_bad_one), InputError);
  CHECK_THROWS_AS(merge(*this / "new.db", with_a_bad_one), InputError);
  CHECK_FALSE(fs::exists(*this / "new.db"));
  merge(a, std::vector{b});
  CHECK(text_of(a) == expected);
}

TEST_CASE_METHOD(Files, "an export imports to the same rows, even with CRLF or a last line that is cut") {
  std::string text;
  for (char character : text_of(a)) text += character == '\n' ? "\r\n" : std::string{character};
  const Addition addition = import_text(*this / "copy.db", std::vector{write("a.tsv", text + "gfx942\t30")});
  CHECK(text_of(*this / "copy.db") == text_of(a));
  CHECK(addition.warnings.size() == 1);
  CHECK_THROWS_WITH(import_text(b, std::vector{write("a.tsv", measurement_header() + "\n\ngfx942\tmany" +
                                                                  std::string(18, '\t') + "\n")}),
                    Contains("a.tsv:3: compute_units must be a whole number"));
}

TEST_CASE_METHOD(Files, "a diff names the winner on each side") {
  Database::writer(*this / "1.db").insert(sample_win(sample_run("1"), "first", 9, 10));
  Database::writer(*this / "2.db").insert(sample_win(sample_run("2"), "second", 8, 10));
  const Difference difference = diff(Database::reader(*this / "1.db"), Database::reader(*this / "2.db"));
  REQUIRE(difference.changes.size() == 1);
  CHECK(difference.changes[0].before->row.schedule == "first");
  CHECK(difference.changes[0].after->row.schedule == "second");
}

TEST_CASE_METHOD(Files, "a stranger's file gets a clear error, and is not changed") {
  const std::string whole = read_file(a);
  const auto alter = [&](const char* sql) { Connection(a, false).execute(sql); };
  std::string cause = "cut short";
  SECTION("cut at a page") { write("a.db", whole.substr(0, whole.size() - 4096)); }
  SECTION("cut within a page") { write("a.db", whole.substr(0, whole.size() - 10)); }
  SECTION("not SQLite") {
    write("a.db", "batch,heads_q\n1,2\n");
    cause = "not an attune database";
  }
  SECTION("another program's") {
    alter("PRAGMA application_id = 7");
    cause = "not an attune database";
  }
  SECTION("newer") {
    alter("PRAGMA user_version = 99");
    cause = "from a newer attune";
  }
  SECTION("an endless view in place of a table") {
    alter(
        "DROP TABLE names; CREATE VIEW names AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 "
        "FROM n)"
        " SELECT id, 'x' AS text FROM n");
    cause = "table names is missing or altered";
  }
  const std::string damaged = read_file(a);
  CHECK_THROWS_WITH(Database::reader(a), Contains(cause));
  CHECK_THROWS_WITH(Database::writer(a), Contains(cause));
  CHECK(read_file(a) == damaged);
}

TEST_CASE_METHOD(Files, "a stranger's rows are checked, and their triggers never run") {
  Connection(a, false).execute("UPDATE measurements SET median_us = -median_us");
  CHECK_THROWS_WITH(Database::reader(a).check(), Contains("median_us is not a time"));
  Connection(b, false).execute("DELETE FROM names");
  CHECK_THROWS_WITH(Database::reader(b).check(), Contains("refers to nothing"));
  Connection(c, false).execute(
      "CREATE TRIGGER wipe AFTER INSERT ON measurements BEGIN DELETE FROM measurements; END");
  Database database = Database::writer(c);
  const int64_t before = database.size();
  database.insert(sample_win(sample_run("new"), "s", 1, 2));
  CHECK(database.size() == before + 2);
}

TEST_CASE_METHOD(
    Files, "stored code in another version's format is merged and not used, and damaged code is an error") {
  Connection(a, false).execute("UPDATE code SET pack = CAST('newer' AS BLOB), pack_digest = '" +
                               digest("newer") + "'");
  const Database both = Database::reader(merged({a, b}));
  int stored = 0;
  both.for_each_code([&](auto, auto) { ++stored; });
  CHECK(stored == 2);
  CHECK_FALSE(both.stored_kernel(sample_row(sample_run(""), "a", 1)));
  Connection(b, false).execute("UPDATE code SET pack = zeroblob(9)");
  CHECK_THROWS_WITH(Database::reader(b).check(), Contains("stored code has changed"));
}

TEST_CASE("a database of the first schema is read as it is, and migrated when it is written") {
  const ScratchFolder folder;
  const fs::path path = folder / "old.db";
  Connection(path, true).execute(read_file(ATTUNE_SOURCE_DIR "/tests/db/fixtures/schema-1.sql"));
  const std::string bytes = read_file(path);
  const Standings standings = find_winners(Database::reader(path).decisive_rows());
  REQUIRE(standings.winners.size() == 1);
  CHECK(standings.winners[0].row.splits == 16);
  CHECK(standings.winners[0].baseline_us == 20);
  CHECK(read_file(path) == bytes);

  const std::string rows = text_of(path);
  Database::writer(path).write([](DatabaseWriter& writer) { writer.add(sample_kernel("new", 16)); });
  CHECK(schema_version(Connection(path, false)) == latest_schema_version());
  CHECK(text_of(path) == rows);
}

}  // namespace
}  // namespace attune
