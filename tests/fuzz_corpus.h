#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/file.h"

namespace attune {

// Writes the seeds to the folder that a fuzzer's command line names first. It does nothing if that is a flag,
// or a file to replay.
inline void seed_corpus(int count, char** words, const std::vector<std::string>& seeds) {
  if (count < 2 || words[1][0] == '-' || std::filesystem::is_regular_file(words[1])) return;
  const std::filesystem::path corpus = words[1];
  std::filesystem::create_directories(corpus);
  for (size_t index = 0; index < seeds.size(); ++index)
    write_file(corpus / ("seed-" + std::to_string(index)), seeds[index]);
}

}  // namespace attune
