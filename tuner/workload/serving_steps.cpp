#include "tuner/workload/serving_steps.h"

#include <algorithm>
#include <array>

#include "tuner/verify/dice.h"

namespace attune {
namespace {

constexpr std::array kPercentiles = {0, 10, 50, 90, 99};
using Quantiles = std::array<int, kPercentiles.size()>;

// Tokens in and out of a request. The first of each is ours, and the others are the traces' own.
struct Trace {
  Quantiles input, output;
};

// The conversation traces of Azure/AzurePublicDataset (2023, CC-BY), and of kvcache-ai/Mooncake (FAST 2025).
constexpr Trace kAzure{{16, 207, 1020, 2735, 4142}, {1, 54, 129, 424, 601}};
constexpr Trace kMooncake{{16, 964, 6909, 27367, 85401}, {1, 24, 350, 597, 1120}};

int draw(const Quantiles& quantiles, Dice& dice) {
  const auto above =
      std::ranges::upper_bound(kPercentiles, dice.below(kPercentiles.back())) - kPercentiles.begin();
  return dice.between(quantiles[above - 1], quantiles[above]);
}

// Prompts fill a budget of tokens, and the first of them has had its earlier chunks.
std::vector<Lengths> step(const Trace& trace, int decodes, int prompt_tokens, int context) {
  Dice dice(decodes + prompt_tokens);
  std::vector<Lengths> lengths;
  for (int left = decodes; left > 0; --left) {
    const int input = draw(trace.input, dice);
    lengths.push_back({1, std::min(input + dice.between(1, draw(trace.output, dice)), context)});
  }
  for (int left = prompt_tokens; left > 0; left -= lengths.back().q) {
    const int input = std::min(draw(trace.input, dice), context);
    const int cached = left == prompt_tokens && decodes > 0 ? dice.below(input) : 0;
    const int queries = std::min(input - cached, left);
    lengths.push_back({queries, cached + queries});
    if (std::ssize(lengths) == kMaxMixedBatch) break;
  }
  return lengths;
}

}  // namespace

std::vector<std::vector<Lengths>> serving_steps(bool decode, bool prefill, int context) {
  std::vector<std::vector<Lengths>> steps;
  if (decode) {
    for (int batch : {8, 128}) steps.push_back(step(kAzure, batch, 0, context));
    steps.push_back(step(kMooncake, 32, 0, context));
  }
  if (prefill) steps.push_back(step(kAzure, 0, 8192, context));
  if (decode && prefill) {
    steps.push_back(step(kAzure, 128, 2048, context));
    steps.push_back(step(kMooncake, 16, 4096, context));
  }
  return steps;
}

}  // namespace attune
