#include "core/file.h"

#include <catch2/catch.hpp>

#include "core/error.h"
#include "core/temporary_folder.h"

namespace attune {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE("a file is replaced whole, through a link, with its permissions, and nothing is left beside it") {
  const TemporaryFolder temporary;
  const fs::path& folder = temporary.path();
  write_file(folder / "file", "a longer first version");
  fs::permissions(folder / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  write_file(folder / "link", "second");

  CHECK(read_file(folder / "file") == "second");
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(fs::status(folder / "file").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_THROWS_WITH(write_file(folder / "missing" / "file", ""), Contains("No such file or directory"));
  CHECK_THROWS_WITH(write_file(folder, ""), Contains("Is a directory"));
  CHECK_THROWS_AS(read_file(folder), InputError);
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 2);
}

TEST_CASE("a full disk is a failure") {
  CHECK_THROWS_WITH(write_file("/dev/full", "x"), Contains("No space left"));
}

}  // namespace
}  // namespace attune
