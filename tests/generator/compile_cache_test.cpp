#include "generator/compile_cache.h"

#include <catch2/catch.hpp>

#include <filesystem>

#include "core/file.h"
#include "core/temporary_folder.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

CodeObject compile_store(int constant, Arch arch = Arch::kGfx942) {
  ir::Builder b(arch);
  b.kernel({"probe", 64, 8}, [&] { b.store(b.argument(ir::kI64, 0), b.i32(constant)); });
  return compile_cached(b);
}

std::vector<fs::path> entries(const std::string& cache) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(cache)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  return files;
}

TEST_CASE("the cache is addressed by content, and survives damage") {
  const TemporaryFolder folder;
  const std::string cache = folder / "cache";
  setenv("ATTUNE_CACHE_DIR", cache.c_str(), 1);
  const CodeObject first = compile_store(1);
  CHECK(first.resources.vector_registers > 0);
  const fs::path entry = entries(cache).at(0);

  SECTION("the same module is served from it") {
    write_file(entry, encode({"planted", {7, 8}}));
    const CodeObject served = compile_store(1);
    CHECK(served.bytes == "planted");
    CHECK(served.resources.spill_bytes == 8);
  }
  SECTION("another module or arch is not") {
    CHECK(compile_store(2).bytes != first.bytes);
    CHECK(compile_store(1, Arch::kGfx950).bytes != first.bytes);
    CHECK(entries(cache).size() == 3);
  }
  SECTION("a damaged entry is compiled again, to the same bytes") {
    std::string bytes = read_file(entry);
    bytes[bytes.size() / 2] ^= 1;
    write_file(entry, bytes);
    CHECK(compile_store(1).bytes == first.bytes);
    CHECK(decode_code_object(read_file(entry)).has_value());
  }
  SECTION("a folder that cannot be made only costs time") {
    setenv("ATTUNE_CACHE_DIR", (entry / "below-a-file").c_str(), 1);
    CHECK(compile_store(1).bytes == first.bytes);
  }
}

}  // namespace
}  // namespace attune
