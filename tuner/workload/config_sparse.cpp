#include "tuner/workload/config_sparse.h"

namespace attune::inline model_config {
namespace {

constexpr Families kDeepSeekV4{"deepseek_v4"}, kMiniMaxM3{"minimax_m3*"};

// Both are the labels of DeepSeek V4's layers, and the keys of its compress_rates.
constexpr const char* kCompressedLabel = "compressed_sparse_attention";
constexpr const char* kHeavilyCompressedLabel = "heavily_compressed_attention";
constexpr int kRate = 4, kHeavyRate = 128;

std::vector<std::string> compression_labels(const Section& config) {
  std::vector<std::string> labels;
  if (const Json* ratios = config.list({"compress_ratios"})) {
    for (const Json& ratio : *ratios) {
      labels.push_back(ratio == 0            ? "sliding_attention"
                       : ratio == kRate      ? kCompressedLabel
                       : ratio == kHeavyRate ? kHeavilyCompressedLabel
                                             : "compress_ratios: " + excerpt(ratio));
    }
    return labels;
  }
  for (int layer = 0; layer < depth_of(config).value_or(0); ++layer)
    labels.emplace_back(layer > 2 && layer % 2 == 1 ? kCompressedLabel : kHeavilyCompressedLabel);
  return labels;
}

int compression_rate(const Section& config, bool is_heavy) {
  const Section rates = config.section({"compress_rates"}).value_or(config);
  const int rate = is_heavy ? rates.integer({kHeavilyCompressedLabel}).value_or(kHeavyRate)
                            : rates.integer({kCompressedLabel}).value_or(kRate);
  return config.integer({is_heavy ? "compress_rate_hca" : "compress_rate_csa"}).value_or(rate);
}

// MiniMax's first configs keep the indexer's keys in an object of their own.
Section with_indexer_keys(const Section& config) {
  const auto apart = config.section({"sparse_attention_config"});
  return apart ? config.changed_by(*apart) : config;
}

// The engine's list takes the place of every mask.
Layer with_token_lists(Layer layer, const char* name, ListLength length) {
  layer.name = name;
  layer.list = length;
  Problem& problem = layer.problem;
  problem.sparsity = Sparsity::kTokens;
  problem.causal = false;
  problem.window_left = problem.window_right = kUnbounded;
  return layer;
}

// DeepSeek V3.2's, which GLM-5 and others share. Prefill too reads the latent cache.
Layer chosen_tokens(const Section& config, const Layer& dense) {
  // GLM-5 Next chooses whole groups of tokens, and adds the last group while it is not yet whole.
  const int group = config.integer({"index_kpool"}).value_or(1);
  const int tail = config.equals("index_kpool_always_select_tail", false) ? 0 : group - 1;
  return with_token_lists(dense, "latent token lists",
                          {.recent = tail, .chosen = config.required({"index_topk"})});
}

// DeepSeek V4's window is the first list. The second holds entries that each compress several tokens.
Layer window_and_entries(const ConfigLayer& source, Layer layer) {
  const Section& config = source.config;
  config.pass_over({"index_topk", "compress_ratios"});
  layer.problem.v_in_k = true;
  ListLength length{.recent = required_window(config)};
  if (source.kind == LayerKind::kSliding) return with_token_lists(layer, "window list", length);
  const bool is_heavy = source.kind == LayerKind::kHeavilyCompressed;
  length.chosen = is_heavy ? kMaxSeqlen : config.required({"index_topk"});
  length.tokens_per_entry = compression_rate(config, is_heavy);
  layer.problem.second_pool = SecondPool::kSame;
  return with_token_lists(layer, is_heavy ? "window and all entries" : "window and chosen entries", length);
}

Layer chosen_pages(const Section& config, Layer layer) {
  config.pass_over(
      {"sparse_num_index_heads", "sparse_index_dim", "sparse_local_block", "sparse_attention_freq"});
  const int page_size = config.required({"sparse_block_size", "index_block_size"}, kMaxPageSize);
  const int pages = config.required({"sparse_topk_blocks", "index_topk_blocks"}, kMaxSeqlen / page_size);
  layer.name = "page lists";
  layer.list = {.chosen = pages * page_size};
  layer.problem.sparsity = Sparsity::kPages;
  layer.problem.page_size = page_size;
  return layer;
}

}  // namespace

std::vector<std::string> sparse_labels(const Section& config) {
  if (config.is_family(kDeepSeekV4)) return compression_labels(config);
  std::vector<std::string> labels;
  if (!config.is_family(kMiniMaxM3)) return labels;
  if (const Json* marks = with_indexer_keys(config).list({"sparse_attention_freq"})) {
    for (const Json& mark : *marks)
      labels.emplace_back(mark == 0 || mark == false ? "full_attention" : "indexed_attention");
  }
  return labels;
}

std::optional<Layer> listed_layer(const ConfigLayer& source, const Layer& dense) {
  const Section& config = source.config;
  if (config.is_family(kDeepSeekV4)) return window_and_entries(source, dense);
  if (source.kind != LayerKind::kSparse && source.kind != LayerKind::kFull) return std::nullopt;
  if (config.is_family(kMiniMaxM3)) return chosen_pages(with_indexer_keys(config), dense);
  if (dense.problem.v_in_k && config.has({"index_topk"})) return chosen_tokens(config, dense);
  return std::nullopt;
}

}  // namespace attune::inline model_config
