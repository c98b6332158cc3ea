#pragma once

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "core/error.h"
#include "core/interruption.h"

namespace attune {

// A new folder, which is removed with all that it holds, even if Ctrl-C ends the process.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    std::string pattern = std::filesystem::temp_directory_path(error) / "attune-XXXXXX";
    if (error) throw Error("cannot use the folder that TMPDIR names: " + error.message());
    if (mkdtemp(pattern.data()) == nullptr) {
      const std::string cause = std::strerror(errno);
      throw Error("cannot make " + pattern + ": " + cause + "; TMPDIR can name another folder");
    }
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    // The children of an interrupted tool go on making files here, and may be faster than the removal. Once
    // the folder has another name, only those in flight or in their working folder can still appear.
    constexpr int kMostTries = 1000;
    std::error_code error;
    const std::filesystem::path moved = path_.string() + "-old";
    std::filesystem::rename(path_, moved, error);
    const std::filesystem::path& folder = error ? path_ : moved;
    for (int tries = 0; tries < kMostTries && std::filesystem::exists(folder, error); ++tries)
      std::filesystem::remove_all(folder, error);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  DeferredInterruption until_removed_;
  std::filesystem::path path_;
};

}  // namespace attune
