#include "db/schema.h"

#include <array>

#include "core/file.h"

namespace attune {
namespace {

constexpr int kApplicationId =
    kDatabaseId[0] << 24 | kDatabaseId[1] << 16 | kDatabaseId[2] << 8 | kDatabaseId[3];

// Step i takes a database from version i to i + 1. Files are compared with this text, so a released step
// never changes, not even its spaces.
//
// A measurement's key is the whole row, which makes the table a set, and a merge a union. Ids are local to a
// file, so its checksum is of the values that they stand for.
constexpr std::array kMigrations = {
    R"(
CREATE TABLE names (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE runs (
  id INTEGER PRIMARY KEY, name TEXT NOT NULL, arch TEXT NOT NULL, compute_units INTEGER NOT NULL,
  model TEXT NOT NULL, driver TEXT NOT NULL, compiler TEXT NOT NULL, source TEXT NOT NULL,
  UNIQUE (name, arch, compute_units, model, driver, compiler, source)) STRICT;
CREATE TABLE measurements (
  run INTEGER REFERENCES runs, problem INTEGER REFERENCES names, shape INTEGER REFERENCES names,
  schedule INTEGER REFERENCES names, code_digest INTEGER REFERENCES names, splits INTEGER, status TEXT,
  baseline INTEGER, samples INTEGER, median_us REAL, spread REAL, error REAL, detail TEXT,
  PRIMARY KEY (run, problem, shape, schedule, code_digest, splits, status, baseline, samples, median_us,
               spread, error, detail)) STRICT, WITHOUT ROWID;
)",
    R"(
CREATE TABLE code (
  code_digest TEXT NOT NULL, pack_digest TEXT NOT NULL, pack BLOB NOT NULL,
  UNIQUE (code_digest, pack_digest)) STRICT;
)",
    R"(
ALTER TABLE measurements RENAME TO before_contracts;
CREATE TABLE measurements (
  run INTEGER REFERENCES runs, problem INTEGER REFERENCES names, shape INTEGER REFERENCES names,
  schedule INTEGER REFERENCES names, code_digest INTEGER REFERENCES names, splits INTEGER, status TEXT,
  baseline INTEGER, samples INTEGER, median_us REAL, spread REAL, error REAL, detail TEXT, contract TEXT,
  PRIMARY KEY (run, problem, shape, schedule, code_digest, splits, status, baseline, samples, median_us,
               spread, error, detail, contract)) STRICT, WITHOUT ROWID;
INSERT INTO measurements SELECT *, '' FROM before_contracts;
DROP TABLE before_contracts;
)",
    R"(
ALTER TABLE measurements RENAME TO before_checksums;
CREATE TABLE measurements (
  run INTEGER REFERENCES runs, problem INTEGER REFERENCES names, shape INTEGER REFERENCES names,
  schedule INTEGER REFERENCES names, code_digest INTEGER REFERENCES names, splits INTEGER, status TEXT,
  baseline INTEGER, samples INTEGER, median_us REAL, spread REAL, error REAL, detail TEXT, contract TEXT,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (run, problem, shape, schedule, code_digest, splits, status, baseline, samples, median_us,
               spread, error, detail, contract)) STRICT, WITHOUT ROWID;
INSERT INTO measurements
  SELECT before_checksums.*,
         checksum(splits, status, baseline, samples, median_us, spread, error, detail, contract, name, arch,
                  compute_units, model, driver, compiler, source, p.text, s.text, c.text, d.text)
  FROM before_checksums LEFT JOIN runs ON runs.id = run
    LEFT JOIN names p ON p.id = problem LEFT JOIN names s ON s.id = shape
    LEFT JOIN names c ON c.id = schedule LEFT JOIN names d ON d.id = code_digest;
DROP TABLE before_checksums;
)",
};

void require_tables(const Connection& connection, int version) {
  const Connection model({}, true);
  for (int step = 0; step < version; ++step) model.execute(kMigrations.at(step));
  Statement expected(model, "SELECT name, sql FROM sqlite_schema WHERE type = 'table'");
  Statement found(connection, "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ? AND sql = ?");
  while (expected.step()) {
    if (found.with(expected.text(0), expected.text(1)).step()) continue;
    throw InputError(connection.name() + " is damaged: its table " + std::string(expected.text(0)) +
                     " is missing or altered");
  }
}

}  // namespace

int latest_schema_version() { return kMigrations.size(); }

int schema_version(const Connection& connection) {
  const int64_t application = connection.integer("PRAGMA application_id");
  const int64_t version = connection.integer("PRAGMA user_version");
  if (application == 0 && version == 0 && connection.integer("SELECT count(*) FROM sqlite_schema") == 0)
    return 0;
  if (application != kApplicationId || version < 1) {
    throw InputError(connection.name() + " is not an attune database");
  }
  if (version > latest_schema_version()) {
    throw InputError(connection.name() + " has schema " + std::to_string(version) +
                     ", from a newer attune; this one reads up to " +
                     std::to_string(latest_schema_version()));
  }
  // SQLite notices missing pages, but pads a last page that is cut.
  std::error_code no_file;
  const uintmax_t size_bytes = std::filesystem::file_size(connection.name(), no_file);
  if (!no_file && size_bytes % connection.integer("PRAGMA page_size") != 0) {
    throw InputError(connection.name() + " is damaged or cut short: it ends within a page");
  }
  require_tables(connection, static_cast<int>(version));
  return static_cast<int>(version);
}

void migrate(const Connection& connection) {
  const Transaction transaction(connection, Transaction::Kind::kWrite);
  const int version = schema_version(connection);
  if (version == latest_schema_version()) return;
  for (int step = version; step < latest_schema_version(); ++step) connection.execute(kMigrations.at(step));
  connection.execute("PRAGMA application_id = " + std::to_string(kApplicationId) +
                     "; PRAGMA user_version = " + std::to_string(latest_schema_version()));
  transaction.commit();
}

}  // namespace attune
