#include "generator/compile_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "core/digest.h"
#include "core/error.h"
#include "core/file.h"
#include "generator/dialects.h"
#include "generator/lowering.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"ATTUNE_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "attune"}, {"HOME", ".cache/attune"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return std::nullopt;
}

std::optional<CodeObject> find(const fs::path& entry) {
  try {
    return decode_code_object(read_file(entry));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void keep(const fs::path& entry, const CodeObject& object) {
  std::error_code ignored;
  fs::create_directories(entry.parent_path(), ignored);
  try {
    write_file(entry, encode(object));
  } catch (const Error&) {
    return;  // why_not_cached has the cause.
  }
}

}  // namespace

std::optional<std::string> why_not_cached() {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return std::nullopt;
  std::error_code error;
  fs::create_directories(*folder, error);
  if (error == std::errc::file_exists) error = std::make_error_code(std::errc::not_a_directory);
  if (!error && access(folder->c_str(), W_OK) == 0) return std::nullopt;
  return "compiled kernels cannot be kept in " + folder->string() + ": " +
         (error ? error.message() : std::strerror(errno)) + "; ATTUNE_CACHE_DIR can name another folder";
}

CodeObject compile_cached(ir::Builder& builder) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return lower(builder, Stage::kObject);
  const std::string key = digest(toolchain_version(builder.arch()) + ir::serialize_mlir(builder));
  const fs::path entry = *folder / to_string(builder.arch()) / key;
  if (std::optional<CodeObject> found = find(entry)) return *found;
  CodeObject object = lower(builder, Stage::kObject);
  keep(entry, object);
  return object;
}

std::string encode(const CodeObject& object) {
  const std::string payload =
      std::string(reinterpret_cast<const char*>(&object.resources), sizeof(Resources)) + object.bytes;
  return digest(payload) + payload;
}

std::optional<CodeObject> decode_code_object(std::string_view bytes) {
  const size_t digest_size = digest("").size();
  if (bytes.size() < digest_size + sizeof(Resources)) return std::nullopt;
  const std::string_view payload = bytes.substr(digest_size);
  if (digest(payload) != bytes.substr(0, digest_size)) return std::nullopt;
  CodeObject object{std::string(payload.substr(sizeof(Resources)))};
  std::memcpy(&object.resources, payload.data(), sizeof(Resources));
  return object;
}

}  // namespace attune
