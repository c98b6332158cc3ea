#include "tuner/workload/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "tuner/measure/least_cost.h"
#include "tuner/workload/notes.h"
#include "tuner/workload/serving_steps.h"
#include "tuner/workload/training.h"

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

// With a list for each query, decode and prefill differ only in how many queries a step has.
std::vector<Sizes> listed_sizes(const Layer& layer, int max_context) {
  std::set<int> lengths;
  for (int context = kShortestContext; context <= 65536; context *= 4)
    lengths.insert(layer.list.at(std::min(context, max_context)));
  std::vector<Sizes> sizes;
  for (const int keys : lengths) {
    for (const int queries : {1, 4, 16, 64, 256, 1024, 4096}) sizes.push_back({queries, 1, keys});
  }
  return sizes;
}

// Micro-batches, from many short samples to one long one.
constexpr std::array kTrainingSizes = std::to_array<Sizes>(
    {{1, 2048, 2048}, {8, 1024, 1024}, {4, 4096, 4096}, {1, 8192, 8192}, {1, 32768, 32768}});

std::vector<Shape> shapes_of(const Layer& layer, const Problem& problem, std::span<const Sizes> uniform,
                             const std::vector<std::vector<Lengths>>& steps, int context) {
  std::vector<Shape> shapes;
  for (const Sizes& sizes : uniform) {
    shapes.push_back({sizes.batch, layer.heads_q, layer.heads_kv, std::min(sizes.seqlen_q, context),
                      std::min(sizes.seqlen_kv, context)});
  }
  for (const std::vector<Lengths>& step : steps)
    shapes.push_back(with_lengths({.heads_q = layer.heads_q, .heads_kv = layer.heads_kv}, step));
  std::erase_if(shapes,
                [&](const Shape& shape) { return unmasked_cost(problem, shape).bytes > kMaxLayerBytes; });
  return shapes;
}

}  // namespace

Workload workload_of(const Model& model, bool training) {
  Workload workload;
  workload.notes = model.notes;
  const int context = model.max_context.value_or(kMaxSeqlen);
  std::vector<WorkItem> trained;
  NoteList left_out("further layers are not tuned");
  for (const Layer& layer : model.layers) {
    if (!layer.unsupported.empty()) {
      left_out.add(fmt::format("{} is not tuned: {}", layer.name, fmt::join(layer.unsupported, "; ")));
      continue;
    }
    const double weight = layer.count.value_or(1);
    if (layer.problem.sparsity != Sparsity::kNone) {
      for (const Shape& shape : shapes_of(layer, layer.problem, listed_sizes(layer, context), {}, kMaxSeqlen))
        workload.add({layer.problem, shape, weight});
      if (training)
        workload.note_once("--training leaves out the sparse layers, which have no backward pass");
      continue;
    }
    const auto steps = serving_steps(layer.decode, layer.prefill, context);
    for (const Shape& shape : shapes_of(layer, layer.problem, sizes_for(layer), steps, context))
      workload.add({layer.problem, shape, weight});
    if (!training || !layer.prefill) continue;
    Problem problem = trained_problem(layer.problem);
    problem.dropout = layer.trains_with_dropout;
    // A step of whole prompts stands for packed samples.
    const auto packed = serving_steps(/*decode=*/false, /*prefill=*/true, context);
    for (const Shape& shape : shapes_of(layer, problem, kTrainingSizes, packed, context))
      trained.push_back({problem, shape, weight});
  }
  for (const WorkItem& item : trained) add_training(workload, item);
  workload.notes.insert(workload.notes.end(), left_out.all().begin(), left_out.all().end());
  return workload;
}

}  // namespace attune
