#include "runtime/recording.h"

#include <sys/file.h>

#include <atomic>
#include <cstdio>
#include <fstream>

#include "core/error.h"
#include "core/file.h"
#include "runtime/shared_library.h"

namespace attune {
namespace {

constexpr std::string_view kHeader =
    "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,upper_bounds,problem";

// Throws InputError if the file holds anything but a recording, which the rows would damage.
bool lacks_header(const std::string& path) {
  constexpr size_t kHeadBytes = 4096;  // An editor may have put a mark or a title above it.
  static std::atomic_flag stream_has_header;
  if (is_stream(path) && !is_database(path)) return !stream_has_header.test_and_set();
  std::string head(kHeadBytes, '\0');
  head.resize(std::ifstream(path).read(head.data(), kHeadBytes).gcount());
  if (!head.empty() && head.find(kHeader) == std::string::npos)
    throw InputError(path + " is not a recording, and was left as it is");
  return head.empty();
}

}  // namespace

void log_plan(const Description& plan, const std::string& explanation) {
  if (!environment("ATTUNE_LOG")) return;
  std::fprintf(stderr, "attune: %s %s: %s\n", to_string(plan.problem).c_str(), to_string(plan.bounds).c_str(),
               explanation.c_str());
}

void record_shape(const Problem& problem, const Shape& shape) {
  const auto path = environment("ATTUNE_RECORD");
  if (!path) return;
  try {
    const GrowingFile file(*path);
    // Held until the file is closed, so that only one process writes the header. A stream may stay open.
    if (!is_stream(*path)) flock(file.descriptor(), LOCK_EX);
    std::string text = lacks_header(*path) ? std::string(kHeader) + '\n' : "";
    for (int size :
         {shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv, problem.head_dim})
      text += std::to_string(size) + ',';
    file.append(text + "1,\"" + to_string(problem) + "\"\n");
  } catch (const Error& error) {
    std::fprintf(stderr, "attune: ATTUNE_RECORD: %s\n", error.what());
  }
}

}  // namespace attune
