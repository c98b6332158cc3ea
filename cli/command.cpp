#include "cli/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "attune/attune.h"
#include "core/text/unicode.h"

namespace attune {

int Command::run(int count, char** words, const std::function<void(Command)>& define) {
  CLI::App app("Generates, tunes and packs fused attention kernels.", "attune");
  app.set_version_flag("--version", std::string("attune ") + attune_version());
  app.get_formatter()->column_width(36);
  State state;
  const Command root(app, state);
  define(root);
  root.needs_subcommand();
  try {
    app.parse(count, words);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    // A misspelt flag also leaves a required one missing, and is the better thing to name.
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    const std::string cause = unknown.empty() ? error.what() : "unexpected argument " + unknown.front();
    throw InputError(cause + "; see --help");
  }
  return state.chosen();
}

Command Command::subcommand(const std::string& name, const std::string& help) const {
  return {*app_->add_subcommand(name, help), *state_};
}

void Command::needs_subcommand() const { app_->require_subcommand(1); }

void Command::add(const std::string& names, const std::string& placeholder, const std::string& help,
                  Need need, bool repeats, const std::function<void(const std::string&)>& take) const {
  const auto take_all = [take, names](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      if (text.empty()) throw InputError(names + " is empty");
      take(text);
    }
    return true;
  };
  CLI::Option* option = app_->add_option(names, take_all, help);
  option->type_name(placeholder)->required(need == Need::kRequired);
  if (repeats) option->expected(1, -1)->allow_extra_args();
}

void Command::flag(const std::string& names, bool& value, const std::string& help) const {
  app_->add_flag(names, value, help);
}

void Command::action(std::function<int()> action) const {
  app_->callback([state = state_, action = std::move(action)] { state->chosen = action; });
}

void require_at_least(const char* flag, std::optional<double> value, double least) {
  if (!value || (*value >= least && std::isfinite(*value))) return;
  throw InputError(fmt::format("{} must be at least {}, not {}", flag, least, *value));
}

void warn(const std::string& line) { fmt::print(stderr, "attune: note: {}\n", printable(line)); }

}  // namespace attune
