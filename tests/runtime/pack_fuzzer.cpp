// Fuzzes the pack reader, and what the runtime does with a pack before any driver sees it.
//
//     fuzz-pack CORPUS_FOLDER [libFuzzer's flags]

#include <cstdlib>

#include "core/digest.h"
#include "runtime/loaded_kernel.h"
#include "runtime/selection.h"
#include "tests/core/sample_pack.h"
#include "tests/fuzz_corpus.h"

namespace attune {
namespace {

void use(const Pack& pack) {
  if (parse_pack(serialize(pack)) != pack) std::abort();
  for (const Kernel& kernel : pack.kernels) {
    for (const Shape& shape : {kSampleShape, Shape{1, 8, 2, 4096, 4096}, Shape{0, 1, 1, 0, 0}}) {
      const auto selection = select(pack, kernel.arch, 304, kernel.problem, shape);
      if (!selection) continue;
      if (selection->kernel->problem != kernel.problem &&
          selection->kernel->problem.page_size != kAnyPageSize)
        std::abort();
      const LaunchGeometry geometry(*selection->kernel, shape, shape.batch * shape.seqlen_q,
                                    selection->splits);
    }
    for (const auto& [role, entry] : kernel.entries) validate_code(kernel.arch, entry.code);
  }
}

}  // namespace
}  // namespace attune

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  const std::string pack = serialize(attune::sample_pack());
  attune::seed_corpus(*count, *words, {pack.substr(0, pack.size() - attune::digest("").size())});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  // Anyone can compute the checksum, so it must not keep the fuzzer from the fields behind it.
  for (const std::string& file : {bytes, bytes + attune::digest(bytes)}) {
    try {
      attune::use(attune::parse_pack(file));
    } catch (const attune::InputError&) {
      continue;
    }
  }
  return 0;
}
