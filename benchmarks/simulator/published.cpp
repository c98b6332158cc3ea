#include "benchmarks/simulator/published.h"

#include <algorithm>
#include <sstream>

namespace attune::sim::harness {

std::vector<PublishedRow> published_rows() {
  std::vector<PublishedRow> rows;
  std::istringstream lines(read_file(ATTUNE_PUBLISHED_TIMES));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("mi")) continue;
    std::ranges::replace(line, ',', ' ');
    PublishedRow row{};
    AttentionShape& shape = row.shape;
    std::string kernel, unit, use;
    double value = 0;
    std::istringstream(line) >> row.chip >> kernel >> shape.batch >> shape.heads_q >> shape.heads_kv >>
        shape.seqlen_q >> shape.seqlen_kv >> shape.causal >> value >> unit >> use;
    const double flops = (shape.causal ? 2.0 : 4.0) * shape.q_elements() * shape.seqlen_kv;
    row.kernel = kernel == "forward" ? Aiter::Kernel::forward_bf16 : Aiter::Kernel::decode_bf16;
    row.time_us = unit == "us" ? value : flops / (1e6 * value);
    row.is_fitted = use == "fit";
    rows.push_back(row);
  }
  return rows;
}

}  // namespace attune::sim::harness
