#include "db/sqlite.h"

#include <sqlite3.h>

#include <bit>
#include <cstring>
#include <span>

#include "core/digest.h"

namespace attune {
namespace {

// The locks are the operating system's, and die with their owner, so a wait is for a writer that is alive.
constexpr int kBusyTimeoutMilliseconds = 120'000;
constexpr int kLeastVersion = 3'037'000;  // The first with STRICT tables.

// Files store its results, so they never change. Each value is 8 bytes, lowest first: a number's as a double,
// or a text's size, which the text follows.
void checksum(sqlite3_context* context, int count, sqlite3_value** values) {
  std::string bytes;
  for (sqlite3_value* value : std::span(values, count)) {
    const bool is_text = sqlite3_value_type(value) == SQLITE_TEXT;
    // SQLite stores -0 as 0.
    const uint64_t word =
        is_text ? sqlite3_value_bytes(value) : std::bit_cast<uint64_t>(sqlite3_value_double(value) + 0.0);
    for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(word >> shift);
    if (is_text) bytes.append(reinterpret_cast<const char*>(sqlite3_value_text(value)), word);
  }
  sqlite3_result_int64(context, std::stoll(digest(bytes).substr(0, 15), nullptr, 16));
}

}  // namespace

Connection::Connection(const std::filesystem::path& path, bool create)
    : name_(path.string()), handle_(nullptr, sqlite3_close) {
  if (sqlite3_libversion_number() < kLeastVersion)
    throw Error(std::string("attune needs SQLite 3.37 or later, and this machine has ") +
                sqlite3_libversion());
  // SQLite falls back to reading if the file is protected. Asking to write lets even a reader roll back what
  // a killed writer left. An absolute path is never taken for a URI or for ":memory:".
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (create ? SQLITE_OPEN_CREATE : 0);
  const std::string target = path.empty() ? ":memory:" : std::filesystem::absolute(path).string();
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(target.c_str(), &handle, flags, nullptr);
  handle_.reset(handle);
  require(status);
  sqlite3_busy_timeout(handle, kBusyTimeoutMilliseconds);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  for (int off :
       {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_TRIGGER, SQLITE_DBCONFIG_ENABLE_VIEW}) {
    sqlite3_db_config(handle, off, 0, nullptr);
  }
  require(sqlite3_create_function(handle, "checksum", -1, SQLITE_UTF8 | SQLITE_DIRECTONLY, nullptr, checksum,
                                  nullptr, nullptr));
  execute("PRAGMA cell_size_check = ON");
}

void Connection::require(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const std::string cause = sqlite3_errmsg(handle_.get());
  const int system_error = sqlite3_system_errno(handle_.get());
  const std::string system_cause = system_error != 0 ? std::strerror(system_error) : cause;
  switch (status) {
    case SQLITE_NOTADB: throw InputError(name_ + " is not an attune database");
    case SQLITE_CORRUPT: throw InputError(name_ + " is damaged or cut short: " + cause);
    case SQLITE_CANTOPEN: throw InputError("cannot open " + name_ + ": " + system_cause);
    case SQLITE_READONLY: throw InputError("cannot write " + name_ + ": it or its folder is read-only");
    case SQLITE_ERROR: throw InputError("cannot use " + name_ + ": " + cause);
    case SQLITE_IOERR: throw Error("cannot use " + name_ + ": " + system_cause);
    default: throw Error("cannot use " + name_ + ": " + cause);
  }
}

void Connection::execute(const std::string& sql) const {
  require(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

int64_t Connection::integer(const char* sql) const {
  Statement statement(*this, sql);
  return statement.step() ? statement.integer(0) : 0;
}

Connection Connection::copy_in_memory() const {
  Connection copy({}, true);
  copy.name_ = name_;
  sqlite3_backup* backup = sqlite3_backup_init(copy.handle_.get(), "main", handle_.get(), "main");
  const int status = backup != nullptr ? sqlite3_backup_step(backup, -1) : SQLITE_NOMEM;
  sqlite3_backup_finish(backup);
  copy.require(status);
  return copy;
}

std::string Connection::bytes() const {
  sqlite3_int64 size = 0;
  const std::unique_ptr<unsigned char, void (*)(void*)> image(
      sqlite3_serialize(handle_.get(), "main", &size, 0), sqlite3_free);
  if (image == nullptr) require(SQLITE_NOMEM);
  return {image.get(), image.get() + size};
}

Statement::Statement(const Connection& connection, const std::string& sql)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection.require(sqlite3_prepare_v2(connection.handle_.get(), sql.c_str(), -1, &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::step() {
  const int status = sqlite3_step(handle_.get());
  connection_.require(status);
  return status == SQLITE_ROW;
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

double Statement::real(int column) const { return sqlite3_column_double(handle_.get(), column); }

std::string_view Statement::text(int column) const {
  if (sqlite3_column_type(handle_.get(), column) == SQLITE_NULL) throw InputError("a row refers to nothing");
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return {bytes, static_cast<size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

void Statement::reset() { sqlite3_reset(handle_.get()); }

void Statement::bind(int index, int64_t value) {
  connection_.require(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind(int index, double value) {
  connection_.require(sqlite3_bind_double(handle_.get(), index, value));
}

void Statement::bind(int index, std::string_view value) {
  connection_.require(sqlite3_bind_text64(handle_.get(), index, value.empty() ? "" : value.data(),
                                          value.size(), SQLITE_STATIC, SQLITE_UTF8));
}

void Statement::bind(int index, Blob value) {
  connection_.require(
      sqlite3_bind_blob64(handle_.get(), index, value.bytes.data(), value.bytes.size(), SQLITE_STATIC));
}

Transaction::Transaction(const Connection& connection, Kind kind) : connection_(connection) {
  connection.execute(kind == Kind::kWrite ? "BEGIN IMMEDIATE" : "BEGIN");
}

Transaction::~Transaction() {
  sqlite3* handle = connection_.handle_.get();
  if (sqlite3_get_autocommit(handle) == 0) sqlite3_exec(handle, "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace attune
