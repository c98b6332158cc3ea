#include "runtime/recording.h"

#include <sys/file.h>

#include <cstdio>

#include "core/file.h"
#include "runtime/shared_library.h"

namespace attune {

void record_shape(const Problem& problem, const Shape& shape) {
  const auto path = environment("ATTUNE_RECORD");
  if (!path) return;
  if (is_database(*path)) {
    std::fprintf(stderr, "attune: cannot record to %s: it is a tuning database\n", path->c_str());
    return;
  }
  std::FILE* file = std::fopen(path->c_str(), "ae");
  if (file != nullptr) {
    // Held until the file is closed, so that only one process writes the header.
    flock(fileno(file), LOCK_EX);
    if (std::fseek(file, 0, SEEK_END) == 0 && std::ftell(file) == 0) {
      std::fputs("batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,upper_bounds,problem\n", file);
    }
    std::fprintf(file, "%d,%d,%d,%d,%d,%d,1,\"%s\"\n", shape.batch, shape.heads_q, shape.heads_kv,
                 shape.seqlen_q, shape.seqlen_kv, problem.head_dim, to_string(problem).c_str());
  }
  if (file == nullptr || std::fclose(file) != 0) std::perror(("attune: cannot record to " + *path).c_str());
}

}  // namespace attune
