#include "tuner/packaging/library.h"

#include <vector>

#include "core/file.h"
#include "core/process/child.h"
#include "core/temporary_folder.h"
#include "runtime/shared_library.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

// Runs the first of `programs` that exists.
void run_tool(const TemporaryFolder& folder, const std::vector<std::string>& programs,
              std::vector<std::string> words) {
  words.emplace(words.begin());
  std::string failures;
  for (const std::string& program : programs) {
    words.front() = program;
    try {
      const ProgramResult result = run_program(words, folder.path(), /*is_scratch=*/true);
      if (result.status != 0) throw Error(program + " failed: " + result.cause());
      return;
    } catch (const CannotRun& error) {
      failures += std::string(error.what()) + "; ";
    }
  }
  throw Error(failures +
              "building a library needs ar, and a C++ compiler, whose one-word name may be in CXX");
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make " + folder.string() + ": " + error.message());
}

}  // namespace

void write_library(const Pack& pack, const fs::path& folder) {
  const fs::path archive = installed_file("libattune.a");
  if (!archive.is_absolute())
    throw Error("libattune.a is neither beside this program nor in its ../lib; install all of attune");
  const fs::path headers = archive.parent_path() / "../include/attune";
  const fs::path parts = archive.parent_path() / "attune/kernel_library";
  const fs::path exports = archive.parent_path() / "attune/exports.map";
  const TemporaryFolder workshop;
  write_file(workshop / "kernels.pack", serialize(pack));
  write_file(workshop / "static.a", read_file(archive));

  std::vector<std::string> compilers = {"c++", "clang++", "clang++-22"};
  if (const auto chosen = environment("CXX")) compilers = {*chosen};
  run_tool(workshop, compilers,
           {"-x", "c", "-c", "-O2", "-fPIC", "-I", headers.parent_path(), "-I", parts,
            R"(-DATTUNE_PACK_FILE="kernels.pack")", parts / "kernels.c", "-o", "kernels.o"});
  run_tool(workshop, {"ar"}, {"rsD", "static.a", "kernels.o"});
  run_tool(workshop, compilers,
           {"-shared", "-s", "-o", "shared.so", "-Wl,-soname,libattune_kernels.so", "-Xlinker",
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
