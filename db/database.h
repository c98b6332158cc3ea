// A file of Measurements. It keeps a rollback journal and no write-ahead log, so between writes it is one
// file, which opens from a read-only folder. Several processes may write it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/kernel.h"
#include "core/measurement.h"
#include "db/sqlite.h"

namespace attune {

class Database;

// Adds to a database within one transaction. What is there already is not added again.
class DatabaseWriter {
 public:
  DatabaseWriter() = default;
  DatabaseWriter(const DatabaseWriter&) = delete;
  DatabaseWriter& operator=(const DatabaseWriter&) = delete;
  virtual ~DatabaseWriter() = default;

  virtual void add(const Measurement& row) = 0;
  virtual void add(const Kernel& kernel) = 0;
  // Every row and all stored code, which need not be in a format that this version reads.
  virtual void add(const Database& other) = 0;
};

class Database {
 public:
  // Each throws InputError if the file is foreign, newer or damaged. A reader migrates an older file in
  // memory, and leaves it as it is. With a `flaw` to fill in, it opens a file whose pages are damaged. A
  // writer creates the file if there is none.
  static Database reader(const std::filesystem::path& path, std::string* flaw = nullptr);
  static Database writer(const std::filesystem::path& path);
  static Database in_memory();

  // As its file would hold them.
  std::string bytes() const { return connection_.bytes(); }
  // False for a file from before rows had them. They were then computed from whatever it held.
  bool had_checksums() const { return had_checksums_; }

  // Commits all that `fill` adds, or nothing if it throws. Returns the number of new rows.
  int64_t write(const std::function<void(DatabaseWriter&)>& fill);
  void insert(std::span<const Measurement> rows);
  // Also drops the code that no row names, and shrinks the file. Returns the number of rows removed.
  int64_t remove_if(const std::function<bool(const Measurement&)>& unwanted);

  int64_t size() const;
  // In no particular order. Whatever reads a row that was altered throws InputError, unless it may count it
  // as `damaged`.
  void for_each(const std::function<void(const Measurement&)>& visit, int64_t* damaged = nullptr) const;
  // All that decides the winners: every row but the times of candidates that no run chose. Sorted.
  std::vector<Measurement> decisive_rows() const;

  // The code of winners is stored for those who choose to trust it.
  void for_each_code(
      const std::function<void(std::string_view code_digest, std::string_view pack)>& visit) const;
  // Nothing if the row's code is missing, or is in another version's format.
  std::optional<Kernel> stored_kernel(const Measurement& row) const;

  // Reads every page and row, and all stored code. Throws InputError at the first damage.
  void check() const;

 private:
  explicit Database(Connection connection) : connection_(std::move(connection)) {}

  void select(const std::string& condition, const std::function<void(const Measurement&)>& visit,
              int64_t* damaged = nullptr) const;

  Connection connection_;
  bool had_checksums_ = true;
};

}  // namespace attune
