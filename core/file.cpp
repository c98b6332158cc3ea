#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <random>
#include <system_error>

#include "core/error.h"
#include "core/interruption.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

int open_file(const fs::path& path, int flags) { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); }

std::string failure(std::string_view action, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  return "cannot " + std::string(action) + " " + path.string() + ": " + cause;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

// Appends until `bytes` has `size`, or the file ends.
void read_up_to(const Descriptor& file, const fs::path& path, size_t size, std::string& bytes) {
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count =
             ::read(file.descriptor(), buffer.data(), std::min(buffer.size(), size - bytes.size()))) {
    if (count < 0 && errno != EINTR) throw InputError(failure("read", path));
    if (count > 0) bytes.append(buffer.data(), count);
  }
}

bool is_descriptor(const fs::path& link) {
  std::error_code ignored;
  return fs::equivalent(fs::absolute(link).parent_path(), "/proc/self/fd", ignored);
}

// Follows symbolic links to a file, which need not exist, or to the name of a descriptor.
fs::path followed(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, ignored) && !is_descriptor(path); ++links)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return path;
}

// Opening such a path again would lose the descriptor's place in its file, and that it appends.
std::optional<int> descriptor_named(const fs::path& path) {
  if (path == "-") return STDOUT_FILENO;
  const fs::path end = followed(path);
  std::error_code ignored;
  if (fs::is_symlink(end, ignored) && is_descriptor(end)) return std::stoi(end.filename());
  return std::nullopt;
}

int open_to_append(const fs::path& path) {
  const auto named = descriptor_named(path);
  const int descriptor =
      named ? ::fcntl(*named, F_DUPFD_CLOEXEC, 0) : open_file(path, O_WRONLY | O_APPEND | O_CREAT);
  if (descriptor < 0) throw InputError(failure("write", path));
  return descriptor;
}

bool is_binary(std::string_view bytes) {
  return std::ranges::any_of(bytes,
                             [](unsigned char byte) { return byte < ' ' && byte != '\t' && byte != '\n'; });
}

}  // namespace

std::string read_file(const fs::path& path) {
  return read_file(path, 0, [](std::string_view) {});
}

std::string read_file(const fs::path& path, size_t head_bytes,
                      const std::function<void(std::string_view)>& vet) {
  const Descriptor file(open_file(path, O_RDONLY));
  if (file.descriptor() < 0) throw InputError(failure("read", path));
  std::string bytes;
  read_up_to(file, path, head_bytes, bytes);
  vet(bytes);
  read_up_to(file, path, bytes.max_size(), bytes);
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  require_harmless(path);
  if (is_stream(path)) return GrowingFile(path).append(bytes);
  std::error_code ignored;
  const bool exists = fs::exists(path, ignored);
  const DeferredInterruption until_renamed;
  // Renaming over a symbolic link would replace the link and not its file.
  const fs::path target = followed(path);
  const fs::path temporary = target.parent_path() / (".attune-" + std::to_string(std::random_device()()));
  const Descriptor file(open_file(temporary, O_WRONLY | O_CREAT | O_EXCL));
  if (file.descriptor() < 0) throw InputError(failure("write", path));
  if (exists) fs::permissions(temporary, fs::status(target).permissions(), ignored);
  if (write_all(file.descriptor(), bytes) && ::fsync(file.descriptor()) == 0 &&
      ::rename(temporary.c_str(), target.c_str()) == 0) {
    return;
  }
  const std::string message = failure("write", path);
  fs::remove(temporary, ignored);
  throw Error(message);
}

GrowingFile::GrowingFile(const fs::path& path) : Descriptor(open_to_append(path)), path_(path) {}

void GrowingFile::append(std::string_view bytes) const {
  if (::isatty(descriptor()) != 0 && is_binary(bytes)) {
    throw InputError("the output is binary, and " + path_.string() +
                     " is a terminal; name a file, or use a pipe");
  }
  if (!write_all(descriptor(), bytes)) throw Error(failure("write", path_));
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return descriptor_named(path) || fs::is_other(path, ignored);
}

std::FILE* summary_stream(const fs::path& output) {
  const auto descriptor = descriptor_named(output);
  struct stat named = {}, standard = {};
  const bool is_shared = descriptor && ::fstat(*descriptor, &named) == 0 &&
                         ::fstat(STDOUT_FILENO, &standard) == 0 && named.st_dev == standard.st_dev &&
                         named.st_ino == standard.st_ino;
  return is_shared ? stderr : stdout;
}

bool is_database(const fs::path& path) {
  constexpr size_t kIdOffset = 68;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::string head(kIdOffset + kDatabaseId.size(), '\0');
  return ::read(Descriptor(open_file(path, O_RDONLY)).descriptor(), head.data(), head.size()) > 0 &&
         head.starts_with("SQLite format 3") && head.ends_with(kDatabaseId);
}

void require_harmless(const fs::path& output, std::initializer_list<fs::path> inputs) {
  if (output.empty()) return;
  const fs::path file = output == "-" ? "/dev/stdout" : output;
  std::error_code missing;
  const auto name = [&](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path), missing); };
  for (const fs::path& input : inputs) {
    if (input.empty()) continue;
    if (fs::exists(input, missing) ? fs::equivalent(input, file, missing) : name(input) == name(file))
      throw InputError(file.string() + " is an input, and would be overwritten");
  }
  if (is_database(file)) {
    throw InputError(
        file.string() +
        " is a tuning database, and would be overwritten; name another file, or remove it first");
  }
  if (is_stream(output)) return;
  if (fs::is_directory(file, missing)) throw InputError("cannot write " + file.string() + ": Is a directory");
  if (!fs::exists(file, missing) && ::access((followed(file).parent_path() / ".").c_str(), W_OK) != 0)
    throw InputError(failure("write", file));
}

}  // namespace attune
