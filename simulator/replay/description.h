#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "simulator/machine/launch.h"

namespace attune::sim {

// A launch, as a JSON file describes it.
struct Description {
  struct Buffer {
    uint64_t size_bytes = 0;
    std::string contents;  // Its first bytes.
    std::optional<uint8_t> fill;
    std::filesystem::path output;
  };

  struct Argument {
    uint32_t offset = 0;
    std::string bytes;
    std::string buffer;  // If it is not empty, the argument is this buffer's address.
  };

  std::string kernel;  // Empty if the code object has only one.
  Geometry geometry;
  std::map<std::string, Buffer> buffers;
  std::vector<Argument> arguments;
};

// Paths in the file are relative to its folder.
Description read_description(const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

}  // namespace attune::sim
