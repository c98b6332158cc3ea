// Rows that were altered or cut, and exports as editors save them.
#include <catch2/catch.hpp>

#include <fstream>
#include <random>
#include <regex>

#include "core/text/row_file.h"
#include "db/sharing.h"
#include "tests/db/sample_rows.h"
#include "tests/scratch_folder.h"

namespace attune {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

struct Stored : ScratchFolder {
  Stored() {
    rows[0].spread = -0.0;
    for (Measurement& row : rows) row.contract = contract;
    Database::writer(path).insert(rows);
    text = export_text(Database::reader(path));
  }

  // The rows that the file gives, as an export, and its warning.
  std::pair<std::string, std::string> imported(const std::string& bytes) const {
    Database copy = Database::in_memory();
    std::ofstream(*this / "saved.tsv") << bytes;
    const RowFile file =
        read_measurements(*this / "saved.tsv", [&](const Measurement& row) { copy.insert({&row, 1}); });
    return {export_text(copy), file.warnings.empty() ? "" : file.warnings.back()};
  }

  fs::path path = *this / "a.db";
  std::string contract = GENERATE("", "v1-gfx942-bf16-128-128");
  std::vector<Measurement> rows = sample_win(sample_run("caf\xC3\xA9"), "first", 12.35, 20);
  std::string text;
};

TEST_CASE_METHOD(Stored, "a check finds a change to any column, and nothing carries the row on") {
  const std::string whole = read_file(path);
  const auto change = [&](const std::string& table, const std::string& column, const std::string& value) {
    CAPTURE(table, column);
    write("a.db", whole);
    Connection(path, false).execute("UPDATE " + table + " SET " + column + " = " + value);
    CHECK_THROWS_WITH(Database::reader(path).check(), Contains("was altered"));
    CHECK_THROWS_WITH(merge(*this / "new.db", std::vector{path}), Contains("was altered"));
    CHECK_THROWS_WITH(Database::reader(path).decisive_rows(), Contains("was altered"));
  };
  for (const std::string column : {"splits", "samples", "median_us", "spread", "error", "checksum"})
    change("measurements", column, column + " + 2");
  for (const std::string column : {"problem", "shape", "schedule", "code_digest"})
    change("measurements", column, "(SELECT max(id) FROM names) - 1");
  for (const std::string column : {"detail", "contract"}) change("measurements", column, "'other'");
  for (const std::string column : {"name", "arch", "model", "driver", "compiler"})
    change("runs", column, "'other'");
  change("measurements", "status", "'verified'");
  change("measurements", "baseline", "1");
  change("runs", "compute_units", "38");
  change("runs", "source", "'estimated'");
  change("names", "text", "text || '1'");
}

TEST_CASE_METHOD(Stored, "a flipped bit fails the check or changes no row") {
  const std::string whole = read_file(path);
  std::seed_seq seed{14};
  std::mt19937 random(seed);
  int found = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    if (whole[at] == 0 || random() % 4 != 0) continue;  // Most of so small a file is unused.
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
    CAPTURE(at);
    try {
      const Database database = Database::reader(write("a.db", bytes));
      database.check();
      CHECK(export_text(database) == text);
    } catch (const Error&) {
      ++found;
    }
  }
  CHECK(found > 100);
}

TEST_CASE_METHOD(Stored, "a page that hides a row is not read or written as if it were whole") {
  const Connection connection(path, false);
  const int64_t page = connection.integer("SELECT rootpage FROM sqlite_schema WHERE name = 'measurements'");
  std::string bytes = read_file(path);
  constexpr int kCellCountByte = 4;
  --bytes[(page - 1) * connection.integer("PRAGMA page_size") + kCellCountByte];
  write("a.db", bytes);
  CHECK_THROWS_WITH(merge(*this / "new.db", std::vector{path}), Contains("a.db is damaged"));
  CHECK_THROWS_WITH(Database::writer(path), Contains("a.db is damaged"));
  std::string flaw;
  CHECK(Database::reader(path, &flaw).size() == std::ssize(rows) - 1);
  CHECK_THAT(flaw, Contains("a.db is damaged"));
}

TEST_CASE_METHOD(Stored, "the rows beside an altered one can be saved") {
  Connection(path, false).execute("UPDATE measurements SET median_us = 14.35 WHERE median_us = 12.35");
  int64_t damaged = 0;
  const std::string saved = export_text(Database::reader(path), &damaged);
  CHECK(damaged == 1);
  CHECK(saved == text.substr(0, text.rfind("gfx942\t")));
}

TEST_CASE_METHOD(Stored, "an export imports whole, however an editor saved it") {
  const auto replaced = [](const std::string& in, const char* pattern, const char* by) {
    return std::regex_replace(in, std::regex(pattern), by);
  };
  const std::string trimmed = replaced(text, "\t+\n", "\n"), mark = "\xEF\xBB\xBF";
  const std::string twice = mark + text + mark + text;
  std::string utf16 = "\xFF\xFE";
  for (char byte : replaced(text, "\xC3\xA9", "\xE9")) utf16 += {byte, '\0'};
  for (const std::string& saved :
       {mark + text, trimmed, text.substr(0, text.size() - 1), mark + trimmed.substr(0, trimmed.size() - 1),
        replaced(trimmed, "\n", "\r\n"), replaced(text, "\n", "\r"), "\n" + text + " \n\t\t\n", twice,
        utf16}) {
    CAPTURE(saved);
    CHECK(imported(saved) == std::pair(text, std::string()));
  }
}

TEST_CASE_METHOD(Stored,
                 "an export imports whole after a spreadsheet has quoted, padded and moved its columns") {
  const std::string quoted = std::regex_replace(text, std::regex("([^\t\n]*)([\t\n])"), "\"$1\"$2");
  CHECK(imported(quoted) == std::pair(text, std::string()));
  std::string moved = std::regex_replace(text, std::regex("([^\t\n]*)\t(.*)\n"), "$2\t $1 \t\n");
  moved.replace(moved.find("median_us"), 9, " Median_US");
  CHECK(imported(moved) == std::pair(text, std::string()));
  const auto [rows_kept, warning] = imported(std::regex_replace(text, std::regex("\n"), "\tmine\n"));
  CHECK(rows_kept == text);
  CHECK_THAT(warning, Contains("'mine' is unknown"));
  CHECK_THROWS_WITH(imported(text.substr(text.find("problem"))), Contains("there is no column arch"));
}

TEST_CASE_METHOD(Stored, "a row that is cut anywhere is reported, and is not stored") {
  const size_t last_row = text.rfind("gfx942\t"), row_end = text.find_last_not_of("\t\n") + 1;
  for (size_t size = last_row + 1; size < row_end; ++size) {
    const std::string cut = text.substr(0, size);
    CAPTURE(cut);
    const auto [rows_kept, warning] = imported(cut);
    CHECK(rows_kept == text.substr(0, last_row));
    CHECK_THAT(warning, Contains("saved.tsv:3: the file ends within a line"));
    CHECK_THROWS_WITH(imported(cut + "\n"), Contains("saved.tsv:3: "));
  }
}

TEST_CASE_METHOD(Stored, "a last row that nothing shows to be whole is kept, with a warning") {
  const std::string one_row = text.substr(0, text.rfind("gfx942\t"));
  for (const char* ending : {"", "\n"}) {
    const auto [rows_kept, warning] =
        imported(one_row.substr(0, one_row.find_last_not_of("\t\n") + 1) + ending);
    CHECK(rows_kept == one_row);
    CHECK_THAT(warning, Contains("may be cut short"));
  }
}

}  // namespace
}  // namespace attune
