#include "generator/ptxas.h"

#include <llvm/Support/Program.h>
#include <llvm/Support/Regex.h>
#include <llvm/Support/VersionTuple.h>

#include <cstdlib>

#include "core/error.h"
#include "core/file.h"
#include "core/process/child.h"
#include "core/temporary_folder.h"

namespace attune {
namespace {

std::string find_ptxas() {
  if (const char* chosen = std::getenv("ATTUNE_PTXAS")) return chosen;
  auto found = llvm::sys::findProgramByName("ptxas");
  if (!found) found = llvm::sys::findProgramByName("ptxas", {"/usr/local/cuda/bin"});
  return found ? *found : "";
}

// Returns what it printed.
std::string run_ptxas(std::vector<std::string> words) {
  words.insert(words.begin(), find_ptxas());
  try {
    const ProgramResult result = run_program(std::move(words));
    if (result.status != 0) throw Error("ptxas failed: " + result.cause());
    return result.output + result.errors;
  } catch (const CannotRun& error) {
    throw CannotRun(std::string(error.what()) + "; ATTUNE_PTXAS names the ptxas to use");
  }
}

// The pattern's first group, at each place where it matches.
std::vector<std::string> matches(const char* pattern, llvm::StringRef text) {
  std::vector<std::string> found;
  llvm::SmallVector<llvm::StringRef> groups;
  while (llvm::Regex(pattern, llvm::Regex::Newline).match(text, &groups)) {
    found.push_back(groups[1].str());
    text = text.drop_front(groups[0].end() - text.begin());
  }
  return found;
}

int largest(const char* pattern, const std::string& report) {
  int most = 0;
  for (const std::string& number : matches(pattern, report)) most = std::max(most, std::stoi(number));
  return most;
}

}  // namespace

const std::optional<std::string>& ptxas_version() {
  static const auto version = []() -> std::optional<std::string> {
    if (find_ptxas().empty()) return std::nullopt;
    const std::vector<std::string> found = matches("V([0-9.]+)", run_ptxas({"--version"}));
    // Our PTX is of version 8.4.
    llvm::VersionTuple release;
    if (found.empty() || release.tryParse(found[0]) || release < llvm::VersionTuple(12, 4))
      return std::nullopt;
    return found[0];
  }();
  return version;
}

CodeObject assemble_ptx(std::string_view ptx) {
  const TemporaryFolder folder;
  const std::string input = folder / "kernel.ptx", output = folder / "kernel.cubin";
  write_file(input, ptx);
  // With its line table a cubin would carry the whole PTX text, and be over three times as large.
  const std::string report =
      run_ptxas({"--gpu-name=sm_90a", "--verbose", "--suppress-debug-info", input, "-o", output});
  Resources resources{largest("Used ([0-9]+) registers", report),
                      largest("([0-9]+) bytes stack frame", report)};
  // When it cannot keep wgmma asynchronous, it says so and goes on. Only a want of registers excuses that.
  for (const std::string& loss : matches("Potential Performance Loss: (.*)", report)) {
    if (loss.find("insufficient register") == std::string::npos) throw Error("ptxas: " + loss);
  }
  return {read_file(output), resources};
}

}  // namespace attune
