#pragma once

#include "core/file.h"
#include "core/temporary_folder.h"

namespace attune {

class ScratchFolder : public TemporaryFolder {
 public:
  auto files() const { return std::distance(std::filesystem::directory_iterator(path()), {}); }

  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    std::filesystem::remove(*this / name);  // It may be a database.
    write_file(*this / name, bytes);
    return *this / name;
  }
};

}  // namespace attune
