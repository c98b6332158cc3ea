#include "tuner/packaging/library.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "core/file.h"
#include "core/temporary_folder.h"
#include "runtime/shared_library.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

class Workshop : public TemporaryFolder {
 public:
  // Runs the first of `programs` that exists, inside the folder.
  void run(const std::vector<std::string>& programs, std::vector<std::string> arguments) const {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, path().c_str());
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    std::vector<char*> words = {nullptr};
    for (std::string& argument : arguments) words.push_back(argument.data());
    words.push_back(nullptr);
    pid_t child = 0;
    std::string program;
    for (size_t index = 0; index < programs.size() && child == 0; ++index) {
      program = programs[index];
      words.front() = program.data();
      if (posix_spawnp(&child, words.front(), &actions, nullptr, words.data(), environ) != 0) child = 0;
    }
    posix_spawn_file_actions_destroy(&actions);
    if (child == 0) throw Error("cannot run " + programs.front() + ", which building a library needs");
    int status = 0;
    if (waitpid(child, &status, 0) == child && status == 0) return;
    const std::string log = read_file(path() / "log");
    throw Error(program + " failed: " + log.substr(0, log.find('\n')));
  }
};

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make " + folder.string() + ": " + error.message());
}

}  // namespace

void write_library(const Pack& pack, const fs::path& folder) {
  const fs::path archive = installed_file("libattune.a");
  const fs::path headers = archive.parent_path() / "../include/attune";
  const fs::path parts = archive.parent_path() / "attune/kernel_library";
  const fs::path exports = archive.parent_path() / "attune/exports.map";
  const Workshop workshop;
  write_file(workshop / "kernels.pack", serialize(pack));
  write_file(workshop / "static.a", read_file(archive));

  std::vector<std::string> compilers = {"c++", "clang++", "clang++-22"};
  if (const auto chosen = environment("CXX")) compilers = {*chosen};
  workshop.run(compilers, {"-x", "c", "-c", "-O2", "-fPIC", "-I", headers.parent_path(), "-I", parts,
                           R"(-DATTUNE_PACK_FILE="kernels.pack")", parts / "kernels.c", "-o", "kernels.o"});
  workshop.run({"ar"}, {"rsD", "static.a", "kernels.o"});
  workshop.run(compilers, {"-shared", "-s", "-o", "shared.so", "-Wl,-soname,libattune_kernels.so", "-Xlinker",
                           "--version-script=" + exports.string(), "-Wl,--whole-archive", "static.a",
                           "-Wl,--no-whole-archive", "-ldl"});

  const std::vector<std::pair<fs::path, fs::path>> files = {
      {workshop / "static.a", "lib/libattune_kernels.a"},
      {workshop / "shared.so", "lib/libattune_kernels.so"},
      {headers / "attune.h", "include/attune/attune.h"},
      {headers / "attune.hpp", "include/attune/attune.hpp"},
      {parts / "attune/kernels.h", "include/attune/kernels.h"},
      {parts / "attune_kernels-config.cmake", "lib/cmake/attune_kernels/attune_kernels-config.cmake"}};
  for (const auto& [from, to] : files) make_folder((folder / to).parent_path());
  for (const auto& [from, to] : files) write_file(folder / to, read_file(from));
}

}  // namespace attune
