#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "core/descriptor.h"

namespace attune {

// Throws InputError, with the path and the cause, if the file cannot be read.
std::string read_file(const std::filesystem::path& path);

// The same, but `vet` first gets up to `head_bytes`, so that it can refuse a large file of the wrong kind.
std::string read_file(const std::filesystem::path& path, size_t head_bytes,
                      const std::function<void(std::string_view head)>& vet);

// Replaces the file at once or not at all, so that no reader and no crash sees half of it. A stream is
// written in place. Throws InputError sooner than replace a database, or send binary data to a terminal.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// A file or a stream that is added to in place.
class GrowingFile : public Descriptor {
 public:
  explicit GrowingFile(const std::filesystem::path& path);

  void append(std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// A device, a pipe, or a descriptor that is open already: "-" for standard output, /dev/stdout or /dev/fd/3.
bool is_stream(const std::filesystem::path& path);

// Where a command that writes `output` prints its summary: on standard output, unless that is `output`.
std::FILE* summary_stream(const std::filesystem::path& output);

inline constexpr std::string_view kDatabaseId = "atun";  // SQLite's application_id.

// Whether it is one of attune's.
bool is_database(const std::filesystem::path& path);

// Throws InputError if `output` cannot be made, or would replace a database or one of `inputs`, which need
// not exist yet. Any of them may be empty. Commands ask before they start to work.
void require_harmless(const std::filesystem::path& output,
                      std::initializer_list<std::filesystem::path> inputs = {});

}  // namespace attune
