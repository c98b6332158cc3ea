#include "cli/commands.h"
#include "cli/sim_command.h"
#include "core/process/main_support.h"

int main(int count, char** words) {
  using namespace attune;
  return exit_status_of("attune", [&] {
    return Command::run(count, words, [](const Command& root) {
      add_tuning_commands(root);
      add_database_commands(root);
      add_packing_commands(root);
      add_kernel_commands(root);
      add_sim_commands(root);
    });
  });
}
