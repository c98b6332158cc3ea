// The keywords of `attention`. attune/_options.py says what each means.
#pragma once

#include <optional>
#include <vector>

#include "core/problem.h"
#include "tensor.h"

namespace attune::binding {

struct Options {
  // Raises TypeError at a name or a type that no option has.
  explicit Options(const nb::dict& keywords);

  // Puts a layer's own values in the place of the planned ones. The lengths cannot be replaced.
  void replace(const nb::dict& keywords);
  void require_on_device_of(const Tensor& q) const;
  // Raises NotImplementedError if a captured tensor does.
  bool requires_gradients() const;

  // Whether each is an option with a value of just its type, which PyTorch's dispatcher would not convert.
  static bool are_plain(const nb::dict& keywords);
  // Called at import.
  static void load_names();

  nb::dict given;
  std::optional<Tensor> cu_seqlens_q, cu_seqlens_k, seqlens_k, starts_k;
  std::optional<int64_t> max_seqlen_q, max_seqlen_k;
  std::optional<Tensor> block_table, kv_indptr, kv_indices, kv_last_page_len;
  std::optional<Tensor> k_new, v_new;
  bool causal = false, top_left = false;
  std::optional<int64_t> window_left, window_right, sink_tokens, chunk;
  std::optional<Tensor> key_mask, tree_mask, tree_mask_offsets;
  std::optional<double> scale;
  std::optional<Tensor> alibi_slopes, bias, sinks;
  std::optional<Tensor> q_descale, k_descale, v_descale;
  std::optional<int64_t> splits;
  std::optional<Tensor> work_list;
  std::optional<Tensor> dropout_seed, dropout_sequence_ids;
  std::optional<int64_t> dropout_first_head;
  Expression score_mod, mask_mod;
  std::vector<Tensor> captured;
  std::vector<double> floats;
  std::vector<int64_t> ints, block_size;
  std::optional<Tensor> block_map;
  std::optional<Tensor> token_lists, second_pool, second_lists, second_lengths, page_lists;
  KvRecord record = KvRecord::kPlain;
  std::optional<Tensor> largest_scores;
  bool flash_mla_lse = false;

  // The scalar features, such as softcap, come from the runtime's table of a call's fields. These are their
  // values, in a call that is otherwise empty, and the ATTUNE_SCORE_ bits of those that are on.
  attune_launch_args scalars{};
  int32_t scalar_bits = 0;
};

}  // namespace attune::binding
