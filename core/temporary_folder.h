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
    // The children of an interrupted tool go on making and removing files, until the folder has gone.
    constexpr int kMostTries = 1000;
    std::error_code ignored;
    for (int tries = 0; tries < kMostTries && std::filesystem::exists(path_, ignored); ++tries)
      std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  DeferredInterruption until_removed_;
  std::filesystem::path path_;
};

}  // namespace attune
