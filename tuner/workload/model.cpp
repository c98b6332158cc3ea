#include "tuner/workload/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tuner/measure/least_cost.h"
#include "tuner/workload/notes.h"
#include "tuner/workload/serving_steps.h"

namespace attune {
namespace {

// Serving has no use for a batch whose one layer reads more.
constexpr double kMaxLayerBytes = 4.0 * (1 << 30);

constexpr int kShortestContext = 1024;

struct Sizes {
  int batch, seqlen_q, seqlen_kv;
};

// Steps of four, so that any Shape between them is within a factor of two of a tuned one on each axis.
std::vector<Sizes> sizes_for(const Layer& layer) {
  std::vector<Sizes> sizes;
  if (layer.decode) {
    // Past a window's reach, a longer context is no new work.
    const auto is_new = [&](int context) {
      return context == kShortestContext || layer.problem.keys_in_reach(context) > context / 4;
    };
    for (int batch : {1, 4, 16, 64, 256}) {
      for (int context = kShortestContext; context <= (batch == 1 ? 65536 : 16384) && is_new(context);
           context *= 4) {
        sizes.push_back({batch, 1, context});
      }
    }
    sizes.push_back({16, 4, 4096});
  }
  if (layer.prefill) {
    sizes.insert(sizes.end(), {{1, 512, 512}, {1, 2048, 2048}, {1, 8192, 8192}, {8, 1024, 1024}});
    if (layer.problem.causal) sizes.insert(sizes.end(), {{1, 512, 8192}, {1, 2048, 32768}});
  }
  return sizes;
}

}  // namespace

Workload workload_of(const Model& model) {
  Workload workload;
  workload.notes = model.notes;
  const int context = model.max_context.value_or(kMaxSeqlen);
  NoteList left_out("further layers are not tuned");
  for (const Layer& layer : model.layers) {
    if (!layer.unsupported.empty()) {
      left_out.add(fmt::format("{} is not tuned: {}", layer.name, fmt::join(layer.unsupported, "; ")));
      continue;
    }
    std::vector<Shape> shapes;
    for (const Sizes& sizes : sizes_for(layer)) {
      shapes.push_back({sizes.batch, layer.heads_q, layer.heads_kv, std::min(sizes.seqlen_q, context),
                        std::min(sizes.seqlen_kv, context)});
    }
    for (std::vector<Lengths>& step : serving_steps(layer.decode, layer.prefill, context))
      shapes.push_back(with_lengths({.heads_q = layer.heads_q, .heads_kv = layer.heads_kv}, std::move(step)));
    for (const Shape& shape : shapes) {
      if (least_cost(layer.problem, shape).bytes > kMaxLayerBytes) continue;
      workload.add({layer.problem, shape, static_cast<double>(layer.count.value_or(1))});
    }
  }
  workload.notes.insert(workload.notes.end(), left_out.all().begin(), left_out.all().end());
  return workload;
}

}  // namespace attune
