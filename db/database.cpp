#include "db/database.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/digest.h"
#include "core/file.h"
#include "core/interruption.h"
#include "core/pack.h"
#include "db/schema.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

// Its cached ids hold only while its transaction does.
class Writer final : public DatabaseWriter {
 public:
  explicit Writer(const Connection& connection) : connection_(connection) {}

  void add(const Measurement& row) override {
    validate(row);
    const Run& run = row.run;
    run_with(insert_, row, run.id, run.arch, run.compute_units, run.model, run.driver, run.compiler,
             to_string(run.source), row.problem, row.shape, row.schedule, row.code_digest);
  }

  void add(const Kernel& kernel) override {
    add_code(code_digest(kernel), serialize(Pack{.kernels = {kernel}}));
  }

  void add(const Database& other) override {
    other.for_each([this](const Measurement& row) { add(row); });
    other.for_each_code(
        [this](std::string_view code_digest, std::string_view pack) { add_code(code_digest, pack); });
  }

  void remove(const Measurement& row) { run_with(delete_, row); }

 private:
  void add_code(std::string_view code_digest, std::string_view pack) {
    Statement(connection_, "INSERT OR IGNORE INTO code VALUES (?, ?, ?)")
        .with(code_digest, digest(pack), Blob{pack})
        .step();
  }

  void run_with(Statement& statement, const Measurement& row, const auto&... more) {
    statement
        .with(id_of(row.run), id_of(row.problem), id_of(row.shape), id_of(row.schedule),
              id_of(row.code_digest), row.splits, to_string(row.status), int{row.baseline}, row.samples,
              row.median_us, row.spread, row.error, row.detail, row.contract, more...)
        .step();
  }

  // The statement inserts a row or finds it, and returns its id.
  static int64_t returned_id(Statement& statement) {
    statement.step();
    const int64_t id = statement.integer(0);
    statement.step();
    return id;
  }

  int64_t id_of(const std::string& name) {
    const auto [entry, is_new] = names_.try_emplace(name);
    if (is_new) entry->second = returned_id(add_name_.with(name));
    return entry->second;
  }

  int64_t id_of(const Run& run) {
    const auto [entry, is_new] = runs_.try_emplace(run);
    if (is_new) {
      entry->second = returned_id(add_run_.with(run.id, run.arch, run.compute_units, run.model, run.driver,
                                                run.compiler, to_string(run.source)));
    }
    return entry->second;
  }

  const Connection& connection_;
  Statement add_name_{
      connection_, "INSERT INTO names VALUES (NULL, ?) ON CONFLICT DO UPDATE SET text = text RETURNING id"};
  Statement add_run_{connection_,
                     "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
                     " ON CONFLICT DO UPDATE SET name = name RETURNING id"};
  Statement insert_{connection_, R"(
    INSERT OR IGNORE INTO measurements VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14,
      checksum(?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25)))"};
  Statement delete_{connection_, R"(
    DELETE FROM measurements WHERE (run, problem, shape, schedule, code_digest, splits, status, baseline, samples,
      median_us, spread, error, detail, contract) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?))"};
  std::unordered_map<std::string, int64_t> names_;
  std::map<Run, int64_t> runs_;
};

void read_row(const Statement& statement, Measurement& row) {
  int column = 0;
  for_each_column(row, [&]<class Value>(const char* name, Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      value = statement.text(column);
    } else if constexpr (std::is_same_v<Value, double>) {
      value = statement.real(column);
    } else {
      value = parse_value<Value>(statement.text(column), name);
    }
    ++column;
  });
  validate(row);
  if (statement.integer(column) == 0) {
    throw InputError("a row of run " + row.run.id + ", for " + row.problem + " at " + row.shape +
                     ", was altered");
  }
}

std::vector<Kernel> readable_kernels(std::string_view pack) {
  try {
    return parse_pack(pack).kernels;
  } catch (const InputError&) {
    return {};
  }
}

int version_of(const Connection& connection) {
  const Transaction snapshot(connection, Transaction::Kind::kRead);
  return schema_version(connection);
}

// A damaged page can hide rows from a scan, which their own checksums cannot show.
std::string flaw_in_pages(const Connection& connection, const std::string& check) {
  Statement pages(connection, "PRAGMA " + check + "(1)");
  if (!pages.step() || pages.text(0) == "ok") return "";
  const std::string_view report = pages.text(0);
  return connection.name() + " is damaged: " + std::string(report.substr(report.rfind('\n') + 1));
}

void require_sound_pages(const Connection& connection, const std::string& check = "quick_check") {
  if (const std::string flaw = flaw_in_pages(connection, check); !flaw.empty())
    throw InputError(flaw + "; `attune db export --skip-damaged` saves the rows that can be read");
}

// The file appears whole, so that a writer that is killed at once still leaves a database.
void create_empty(const fs::path& path) {
  const fs::path temporary = path.parent_path() / (".attune-" + digest(new_run_id()));
  const DeferredInterruption until_removed;
  try {
    write_file(temporary, Database::in_memory().bytes());
  } catch (const InputError&) {
    return;  // Opening the real path gives the better message.
  }
  // If another writer came first, or the file system has no links, opening the path does what is left.
  std::error_code ignored;
  fs::create_hard_link(temporary, path, ignored);
  fs::remove(temporary, ignored);
}

}  // namespace

Database Database::reader(const fs::path& path, std::string* flaw) {
  if (path.empty()) throw InputError("the database's path is empty");
  Connection connection(path, /*create=*/false);
  connection.execute("PRAGMA query_only = ON");
  const int version = version_of(connection);
  if (version == 0) throw InputError(path.string() + " is empty, and not an attune database");
  if (flaw != nullptr) {
    *flaw = flaw_in_pages(connection, "quick_check");
  } else {
    require_sound_pages(connection);
  }
  if (version == latest_schema_version()) return Database(std::move(connection));
  Connection copy = connection.copy_in_memory();
  migrate(copy);
  Database database(std::move(copy));
  database.had_checksums_ = version >= kFirstSchemaWithChecksums;
  return database;
}

Database Database::in_memory() {
  Connection connection({}, true);
  migrate(connection);
  return Database(std::move(connection));
}

Database Database::writer(const fs::path& path) {
  if (path.empty()) throw InputError("the database's path is empty");
  if (std::error_code ignored; !fs::exists(path, ignored)) create_empty(path);
  Connection connection(path, /*create=*/true);
  if (version_of(connection) > 0) require_sound_pages(connection);
  migrate(connection);
  connection.execute("PRAGMA cache_size = -32768");
  return Database(std::move(connection));
}

int64_t Database::write(const std::function<void(DatabaseWriter&)>& fill) {
  const Transaction transaction(connection_, Transaction::Kind::kWrite);
  const int64_t before = size();
  Writer writer(connection_);
  fill(writer);
  const int64_t added = size() - before;
  transaction.commit();
  return added;
}

void Database::insert(std::span<const Measurement> rows) {
  write([&](DatabaseWriter& writer) {
    for (const Measurement& row : rows) writer.add(row);
  });
}

int64_t Database::remove_if(const std::function<bool(const Measurement&)>& unwanted) {
  int64_t removed = 0;
  {
    const Transaction transaction(connection_, Transaction::Kind::kWrite);
    Writer writer(connection_);
    // SQLite lets a scan delete the row that it is on.
    for_each([&](const Measurement& row) {
      if (!unwanted(row)) return;
      writer.remove(row);
      ++removed;
    });
    connection_.execute(R"(
      DELETE FROM runs WHERE id NOT IN (SELECT run FROM measurements);
      DELETE FROM names WHERE id NOT IN (
        SELECT problem FROM measurements UNION SELECT shape FROM measurements
        UNION SELECT schedule FROM measurements UNION SELECT code_digest FROM measurements);
      DELETE FROM code WHERE code_digest NOT IN (SELECT text FROM names);)");
    transaction.commit();
  }
  connection_.execute("VACUUM");
  return removed;
}

int64_t Database::size() const { return connection_.integer("SELECT count(*) FROM measurements"); }

void Database::select(const std::string& condition, const std::function<void(const Measurement&)>& visit,
                      int64_t* damaged) const {
  // The columns are in for_each_column's order.
  Statement statement(connection_, R"(
    SELECT arch, compute_units, p.text, s.text, name, c.text, splits, status, source, median_us, spread,
           samples, baseline, error, d.text, model, driver, compiler, contract, detail,
           checksum IS checksum(splits, status, baseline, samples, median_us, spread, error, detail, contract, name,
                                arch, compute_units, model, driver, compiler, source, p.text, s.text, c.text, d.text)
    FROM measurements LEFT JOIN runs ON runs.id = run
      LEFT JOIN names p ON p.id = problem LEFT JOIN names s ON s.id = shape
      LEFT JOIN names c ON c.id = schedule LEFT JOIN names d ON d.id = code_digest
    WHERE )" + condition);
  Measurement row;
  while (statement.step()) {
    try {
      read_row(statement, row);
    } catch (const InputError& error) {
      if (damaged == nullptr) {
        throw InputError(connection_.name() + " is damaged: " + error.what() +
                         "; `attune db export --skip-damaged` saves the other rows");
      }
      ++*damaged;
      continue;
    }
    visit(row);
  }
}

void Database::for_each(const std::function<void(const Measurement&)>& visit, int64_t* damaged) const {
  select("TRUE", visit, damaged);
}

std::vector<Measurement> Database::decisive_rows() const {
  std::vector<Measurement> rows;
  select(R"(status <> 'timed' OR baseline OR (problem, shape, code_digest, splits) IN (
              SELECT problem, shape, code_digest, splits FROM measurements WHERE status = 'verified'))",
         [&](const Measurement& row) { rows.push_back(row); });
  std::ranges::sort(rows);
  return rows;
}

void Database::for_each_code(const std::function<void(std::string_view, std::string_view)>& visit) const {
  Statement statement(connection_, "SELECT code_digest, pack_digest, pack FROM code");
  while (statement.step()) {
    if (digest(statement.text(2)) != statement.text(1))
      throw InputError(connection_.name() + " is damaged: its stored code has changed");
    visit(statement.text(0), statement.text(2));
  }
}

std::optional<Kernel> Database::stored_kernel(const Measurement& row) const {
  Statement statement(connection_, "SELECT pack FROM code WHERE code_digest = ? ORDER BY pack_digest");
  statement.with(row.code_digest);
  while (statement.step()) {
    for (const Kernel& kernel : readable_kernels(statement.text(0))) {
      if (code_digest(kernel) == row.code_digest && to_string(kernel.arch) == row.run.arch &&
          to_string(kernel.problem) == row.problem && kernel.contract == row.contract &&
          kernel.schedule == row.schedule) {
        return kernel;
      }
    }
  }
  return std::nullopt;
}

void Database::check() const {
  require_sound_pages(connection_, "integrity_check");
  for_each([](const Measurement&) {});
  for_each_code([](std::string_view, std::string_view) {});
}

}  // namespace attune
