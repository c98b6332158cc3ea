#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/winner_table.h"
#include "core/file.h"
#include "core/process/main_support.h"
#include "db/sharing.h"
#include "tuner/packaging/upkeep.h"
#include "tuner/report/report.h"

namespace attune {
namespace {

struct Options {
  std::string file, other, output = "-";
  std::vector<std::string> inputs;
  Unwanted unwanted;
  bool json = false, csv = false, skip_damaged = false;
};

Options& options_with_json(const Command& command) {
  auto& options = command.options<Options>();
  command.flag("--json", options.json, "Print JSON");
  return options;
}

void add_show(const Command& command) {
  Options& options = options_with_json(command);
  command.option("file", "FILE", options.file, "The database", Need::kRequired);
  command.flag("--csv", options.csv, "Print CSV");
  command.action([&] {
    Output output = winners_output(find_winners(Database::reader(options.file).decisive_rows()));
    if (output.tables.front().rows.empty()) output.notes.push_back(options.file + " has no winners yet");
    print(output, form_of(options.json, options.csv));
    return 0;
  });
}

void add_check(const Command& command) {
  Options& options = options_with_json(command);
  command.option("file", "FILE", options.file, "The database", Need::kRequired);
  command.action([&] {
    const Database database = Database::reader(options.file);
    database.check();
    Output output{
        .facts = {{"intact", true}, {"rows", database.size()}, {"checksums", database.had_checksums()}}};
    if (const Toolchain* toolchain = toolchain_if_installed()) {
      const Review review(database, toolchain, {.jobs = usable_cores()});
      output.facts.emplace_back("winners", std::ssize(review.standings().winners));
      add_upgrade_report(review, output);
    } else {
      const Standings standings = find_winners(database.decisive_rows());
      output.facts.emplace_back("winners", std::ssize(standings.winners));
      output.notes = skip_notes(standings);
      output.notes.emplace_back("without the compiler, stale rows cannot be told apart");
    }
    if (!database.had_checksums()) {
      output.notes.emplace_back(
          "an older attune wrote these rows without checksums, so an altered number would pass; "
          "they get them at the next write, or in the copy that `attune db merge` makes");
    }
    print(output, form_of(options.json));
    return 0;
  });
}

void add_union(const Command& command, decltype(merge)* add) {
  Options& options = options_with_json(command);
  command.option("-o,--output", "FILE", options.output, "The database to add to, or to create",
                 Need::kRequired);
  command.option("inputs", "FILE", options.inputs, "They are left as they are", Need::kRequired);
  command.action([&options, add] {
    const std::vector<std::filesystem::path> inputs(options.inputs.begin(), options.inputs.end());
    const Addition addition = add(options.output, inputs);
    print({.facts = {{"new_rows", addition.new_rows}, {"rows", addition.total_rows}},
           .notes = addition.warnings},
          form_of(options.json), options.output);
    return 0;
  });
}

void add_export(const Command& command) {
  auto& options = command.options<Options>();
  command.option("file", "FILE", options.file, "The database", Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "(standard output)");
  command.flag("--skip-damaged", options.skip_damaged, "Leave out the rows that `db check` would refuse");
  command.action([&] {
    require_harmless(options.output, {options.file});
    int64_t damaged = 0;
    std::string flaw;
    const Database database = Database::reader(options.file, options.skip_damaged ? &flaw : nullptr);
    write_file(options.output, export_text(database, options.skip_damaged ? &damaged : nullptr));
    if (!flaw.empty()) warn(flaw + "; so rows may be missing");
    if (damaged > 0) warn(fmt::format("damaged rows that were left out: {}", damaged));
    return 0;
  });
}

// The table has no column for the code, so without this such a pair of rows would look like no change.
std::vector<std::string> notes_on_code(const Difference& difference) {
  const auto count = std::ranges::count_if(difference.changes, [](const Difference::Change& change) {
    const auto& [before, after] = change;
    return before && after && before->row.schedule == after->row.schedule &&
           before->row.splits == after->row.splits && before->row.code_digest != after->row.code_digest;
  });
  if (count == 0) return {};
  return {
      fmt::format("winners with the same schedule and splits but other code, as after a refresh: {}", count)};
}

void add_diff(const Command& command) {
  Options& options = options_with_json(command);
  command.option("before", "FILE", options.file, "A database", Need::kRequired);
  command.option("after", "FILE", options.other, "Another", Need::kRequired);
  command.action([&] {
    const Difference difference = diff(Database::reader(options.file), Database::reader(options.other));
    Table table{"changes",
                {{"arch", Column::kHeading},
                 {"compute_units", Column::kNowhere},
                 {"problem", Column::kHeading},
                 {"side"},
                 {"shape"},
                 {"time_us"},
                 {"source"},
                 {"splits"},
                 {"schedule"},
                 {"code_digest", Column::kNowhere}}};
    const auto add = [&](const std::string& side, const std::optional<Winner>& winner) {
      if (!winner) return;
      const Measurement& row = winner->row;
      table.rows.push_back({row.run.arch, row.run.compute_units, row.problem, side, row.shape, row.median_us,
                            to_string(row.run.source), row.splits, row.schedule, row.code_digest});
    };
    for (const auto& [before, after] : difference.changes) {
      add("before", before);
      add("after", after);
    }
    print({.tables = {table},
           .facts = {{"winners_changed", std::ssize(difference.changes)},
                     {"rows_only_before", difference.rows_only_before},
                     {"rows_only_after", difference.rows_only_after}},
           .notes = notes_on_code(difference)},
          form_of(options.json));
    return 0;
  });
}

void add_prune(const Command& command) {
  Options& options = options_with_json(command);
  Unwanted& unwanted = options.unwanted;
  command.option("file", "FILE", options.file, "The database", Need::kRequired);
  command.flag("--losers", unwanted.losers, "Times that decide no winner");
  command.flag("--estimates", unwanted.estimates, "Rows from the simulator");
  command.flag("--failures", unwanted.failures, "Failures, so that their kernels are tried again");
  command.flag("--stale", unwanted.stale, "Rows whose code this attune would not generate, winners too");
  command.option("--before", "YYYY-MM-DD", unwanted.before, "Runs that began before this day, in UTC");
  command.action([&] {
    if (unwanted == Unwanted{}) throw InputError("say what to remove; see --help");
    Database::reader(options.file);  // A writer would create a file that is missing.
    Database database = Database::writer(options.file);
    const Pruned pruned =
        prune(database, unwanted, unwanted.stale ? &installed_toolchain() : nullptr, usable_cores());
    print({.facts = {{"removed_rows", pruned.rows},
                     {"rows", database.size()},
                     {"removed_winners", pruned.winners}},
           .notes = pruned.notes},
          form_of(options.json));
    return 0;
  });
}

void add_report(const Command& command) {
  auto& options = command.options<Options>();
  command.option("--db", "FILE", options.file, "The database", Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "The page", Need::kRequired);
  command.action([&] {
    require_harmless(options.output, {options.file});
    write_file(options.output,
               render_report(Database::reader(options.file), std::filesystem::path(options.file).filename()));
    return 0;
  });
}

}  // namespace

void add_database_commands(const Command& root) {
  const Command db = root.subcommand("db", "Inspect, share and clean databases");
  db.needs_subcommand();
  add_show(db.subcommand("show", "List the winners"));
  add_check(db.subcommand("check", "Look for damage, stale winners, and rows that cannot be used"));
  add_union(db.subcommand("merge", "Add the rows of other databases"), merge);
  add_diff(db.subcommand("diff", "Compare two databases' winners and rows"));
  add_export(db.subcommand("export", "Write the rows as sorted text"));
  add_union(db.subcommand("import", "Add the rows of exports, or of attune-worker's results"), import_text);
  add_prune(db.subcommand("prune", "Remove rows"));
  add_report(root.subcommand("report", "Write a database's results as one HTML page"));
}

}  // namespace attune
