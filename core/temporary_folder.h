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
    std::string pattern = std::filesystem::temp_directory_path() / "attune-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
      const std::string cause = std::strerror(errno);
      throw Error("cannot make " + pattern + ": " + cause);
    }
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  DeferredInterruption until_removed_;
  std::filesystem::path path_;
};

}  // namespace attune
