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
// An engine's back end adds these to the header, for its steps.
constexpr std::string_view kStepColumns = ",weight,length_mix";

std::atomic_flag is_stopped;

// The file's first bytes, which are none if it needs a header. Throws InputError if it holds anything but a
// recording, which the rows would damage.
std::string head_of(const std::string& path) {
  constexpr size_t kHeadBytes = 4096;  // An editor may have put a mark or a title above it.
  static std::atomic_flag stream_has_header;
  if (is_stream(path) && !is_database(path))
    return std::string(stream_has_header.test_and_set() ? kHeader : "");
  std::string head(kHeadBytes, '\0');
  head.resize(std::ifstream(path).read(head.data(), kHeadBytes).gcount());
  if (!head.empty() && head.find(kHeader) == std::string::npos)
    throw InputError(path + " is not a recording, and was left as it is");
  return head;
}

}  // namespace

void log_plan(const Description& plan, const std::string& explanation) {
  if (!environment("ATTUNE_LOG")) return;
  std::fprintf(stderr, "attune: %s %s: %s\n", to_string(plan.problem).c_str(), to_string(plan.bounds).c_str(),
               explanation.c_str());
}

void stop_recording_shapes() { is_stopped.test_and_set(); }

void record_shape(const Problem& problem, const Shape& shape) {
  const auto path = environment("ATTUNE_RECORD");
  if (!path || is_stopped.test()) return;
  try {
    const GrowingFile file(*path);
    // Held until the file is closed, so that only one process writes the header. A stream may stay open.
    if (!is_stream(*path)) flock(file.descriptor(), LOCK_EX);
    const std::string head = head_of(*path);
    std::string text = head.empty() ? std::string(kHeader) + '\n' : "";
    for (int size :
         {shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv, problem.head_dim})
      text += std::to_string(size) + ',';
    file.append(text + "1,\"" + to_string(problem) +
                (head.find(kStepColumns) != std::string::npos ? "\",,\n" : "\"\n"));
  } catch (const Error& error) {
    std::fprintf(stderr, "attune: ATTUNE_RECORD: %s\n", error.what());
  }
}

}  // namespace attune
