// A thin layer over SQLite's C API. Failures throw, and name the file: InputError if the file is to blame.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace attune {

class Connection {
 public:
  // Treats the file as a stranger's: its triggers, views and functions never run. An empty path opens a
  // database in memory. Statements may call checksum(...), which makes an integer of its arguments.
  Connection(const std::filesystem::path& path, bool create);

  const std::string& name() const { return name_; }

  void execute(const std::string& sql) const;
  int64_t integer(const char* sql) const;

  // A copy in memory, which keeps the file's name.
  Connection copy_in_memory() const;
  std::string bytes() const;

 private:
  friend class Statement;
  friend class Transaction;

  void require(int status) const;

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

struct Blob {
  std::string_view bytes;
};

class Statement {
 public:
  Statement(const Connection& connection, const std::string& sql);

  // Starts it again with these parameters, which must outlive its steps.
  template <class... Values>
  Statement& with(const Values&... values) {
    reset();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  // Whether there is another row.
  bool step();

  int64_t integer(int column) const;
  double real(int column) const;
  std::string_view text(int column) const;  // Or a blob. Throws InputError at NULL.

 private:
  void reset();
  void bind(int index, int64_t value);
  void bind(int index, int value) { bind(index, int64_t{value}); }
  void bind(int index, double value);
  void bind(int index, std::string_view value);
  void bind(int index, Blob value);

  const Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

// Rolls back unless it is committed. A writer takes the lock at once, so that two never deadlock.
class Transaction {
 public:
  enum class Kind { kRead, kWrite };

  Transaction(const Connection& connection, Kind kind);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit() const { connection_.execute("COMMIT"); }

 private:
  const Connection& connection_;
};

}  // namespace attune
