// Writers that die, run out of disk, or share a file.

#include <catch2/catch.hpp>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <map>
#include <random>

#include "core/process/child.h"
#include "db/database.h"
#include "tests/db/sample_rows.h"
#include "tests/scratch_folder.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

constexpr int kBatchRows = 40;

std::vector<Measurement> batch_of_rows(const std::string& run, int rows = kBatchRows,
                                       size_t detail_bytes = 200) {
  std::vector<Measurement> batch;
  for (int index = 0; index < rows; ++index) {
    batch.push_back(sample_row(sample_run(run), "s" + std::to_string(index), 1));
    batch.back().detail.assign(detail_bytes, 'x');
  }
  return batch;
}

std::map<std::string, int> rows_by_run(const fs::path& path) {
  const Database database = Database::reader(path);
  database.check();
  std::map<std::string, int> counts;
  database.for_each([&](const Measurement& row) { ++counts[row.run.id]; });
  return counts;
}

// Runs the processes at once, and requires each to give its answer.
void run_together(int count, const std::function<std::string(int)>& answer, const std::string& expected) {
  std::list<Child> children;
  for (int index = 0; index < count; ++index) {
    children.emplace_back([&](Channel& parent) { parent.send('=', answer(index)); });
  }
  for (Child& child : children) CHECK(child.channel().receive().value_or(Message{}).text == expected);
}

TEST_CASE("fifty kills at random moments lose no committed row, and leave no part of a transaction") {
  const ScratchFolder folder;
  std::mt19937 random(Catch::rngSeed());
  std::vector<std::string> committed;
  for (int kill = 0; kill < 50; ++kill) {
    Child writer([&](Channel& parent) {
      Database database = Database::writer(folder / "rows.db");
      for (int batch = 0;; ++batch) {
        const std::string run = std::to_string(kill) + "." + std::to_string(batch);
        database.insert(batch_of_rows(run));
        parent.send('=', run);
      }
    });
    committed.push_back(writer.channel().receive().value().text);
    usleep(random() % 5000);
    writer.stop();
    while (const auto message = writer.channel().receive()) committed.push_back(message->text);

    auto counts = rows_by_run(folder / "rows.db");
    REQUIRE(std::ranges::all_of(committed, [&](const std::string& run) { return counts.contains(run); }));
    REQUIRE(std::ranges::all_of(counts, [](const auto& entry) { return entry.second == kBatchRows; }));
  }
}

TEST_CASE("a writer that is killed within a transaction holds up neither eight readers nor the next writer") {
  const ScratchFolder folder;
  const fs::path path = folder / "rows.db";
  Database::writer(path).insert(batch_of_rows("committed"));
  const auto size_before = fs::file_size(path);
  Child doomed([&](Channel& parent) {
    Database::writer(path).write([&](DatabaseWriter& writer) {
      // More than the cache holds, so that the file itself has changed.
      for (const Measurement& row : batch_of_rows("uncommitted", kBatchRows, 1 << 20)) writer.add(row);
      parent.send('=');
      pause();
    });
  });
  REQUIRE(doomed.channel().receive());
  doomed.stop();
  REQUIRE(fs::file_size(path) > size_before);

  run_together(
      9,
      [&](int index) {
        if (index == 4) Database::writer(path).insert(batch_of_rows("next"));
        auto counts = rows_by_run(path);
        return std::to_string(counts["committed"]) + " and " + std::to_string(counts["uncommitted"]);
      },
      "40 and 0");
  CHECK(Database::reader(path).size() == 2 * kBatchRows);
}

TEST_CASE("eight processes read a published file in a read-only folder, and leave no side files") {
  const ScratchFolder folder;
  const fs::path path = folder / "rows.db";
  Database::writer(path).insert(batch_of_rows("published"));
  fs::permissions(path, static_cast<fs::perms>(0444));
  fs::permissions(folder.path(), static_cast<fs::perms>(0555));
  run_together(
      8,
      [&](int) -> std::string {
        // Permissions do not bind root.
        constexpr uid_t kNobody = 65534;
        if (geteuid() == 0 && setuid(kNobody) != 0) return "still root";
        if (access(folder.path().c_str(), W_OK) == 0) return "the folder is writable";
        return std::to_string(rows_by_run(path).at("published"));
      },
      "40");
  CHECK(folder.files() == 1);
  fs::permissions(folder.path(), fs::perms::owner_all);
}

TEST_CASE("several writers create and share one file") {
  const ScratchFolder folder;
  run_together(
      6,
      [&](int index) {
        Database database = Database::writer(folder / "rows.db");
        for (int batch = 0; batch < 5; ++batch)
          database.insert(batch_of_rows(std::to_string(10 * index + batch)));
        return "done";
      },
      "done");
  CHECK(Database::reader(folder / "rows.db").size() == 6 * 5 * kBatchRows);
  CHECK(folder.files() == 1);
}

TEST_CASE("a disk that fills up is an error that leaves the committed rows, and a rerun goes on") {
  const ScratchFolder folder;
  const fs::path path = folder / "rows.db";
  const int batches = std::stoi(in_child([&] {
    const rlimit limit{200 << 10, 200 << 10};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    Database database = Database::writer(path);
    int done = 0;
    try {
      for (; done < 1000; ++done) database.insert(batch_of_rows(std::to_string(done)));
    } catch (const Error&) {
      return std::to_string(done);
    }
    return std::string("-1");
  }));
  REQUIRE(batches > 0);
  CHECK(std::ssize(rows_by_run(path)) == batches);
  Database::writer(path).insert(batch_of_rows("later"));
  CHECK(Database::reader(path).size() == (batches + 1) * kBatchRows);
}

}  // namespace
}  // namespace attune
