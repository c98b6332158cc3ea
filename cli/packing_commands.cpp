#include "cli/commands.h"
#include "cli/winner_table.h"
#include "core/file.h"
#include "tuner/measure/process.h"
#include "tuner/packaging/library.h"
#include "tuner/packaging/packing.h"

namespace attune {
namespace {

struct Options {
  std::string database, output;
  std::vector<std::string> problems;
  PackOptions packing{.jobs = usable_cores()};
  bool json = false;
};

Packed pack_of(const Options& options) {
  if (options.database.empty() == options.problems.empty())
    throw InputError("give one of --db and --problem");
  const PackOptions& packing = options.packing;
  if (options.problems.empty()) {
    require_distinct(options.database, options.output);
    const Database database = Database::reader(options.database);
    return make_pack(database, packing.trust_code ? toolchain_if_installed() : &installed_toolchain(),
                     packing);
  }
  if (!packing.arch) throw InputError("--problem needs --arch");
  if (packing.trust_code) throw InputError("--trust-code needs --db");
  std::vector<Problem> problems(options.problems.size());
  std::ranges::transform(options.problems, problems.begin(), parse_problem);
  return {default_pack(installed_toolchain(), *packing.arch, problems, packing.jobs)};
}

void add_packer(const Command& command, const std::string& placeholder,
                void (*write)(const Pack&, const std::filesystem::path&)) {
  auto& options = command.options<Options>();
  command.option("--db", "FILE", options.database, "The database");
  command.option("--problem", "NAME", options.problems,
                 "In place of --db: untuned kernels for each such problem");
  command.option("-o,--output", placeholder, options.output, "What to write", Need::kRequired);
  command.option("--arch", "ARCH", options.packing.arch, "Only gfx942, gfx950 or sm_90a");
  command.flag("--trust-code", options.packing.trust_code,
               "Use the database's GPU code, and do not regenerate it");
  command.flag("--json", options.json, "Print JSON");
  command.action([&options, write] {
    const auto [pack, standings] = pack_of(options);
    write(pack, options.output);
    const int64_t measured = std::ranges::count(pack.tuned, true, &Pack::Tuned::measured);
    Output output{.facts = {{"wrote", options.output},
                            {"kernels", std::ssize(pack.kernels)},
                            {"measured_shapes", measured},
                            {"estimated_shapes", std::ssize(pack.tuned) - measured}},
                  .notes = skip_notes(standings)};
    if (toolchain_if_installed() == nullptr)
      output.notes.emplace_back("without the compiler, the pack has no default kernels");
    print(output, form_of(options.json));
    return 0;
  });
}

}  // namespace

void add_packing_commands(const Command& root) {
  add_packer(root.subcommand("pack", "Write the winners' code and selection table to one file"), "FILE",
             [](const Pack& pack, const std::filesystem::path& path) { write_file(path, serialize(pack)); });
  add_packer(root.subcommand("library", "Build a C library that holds the winners"), "DIR", write_library);
}

}  // namespace attune
