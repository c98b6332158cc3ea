// Programs and packs that are already built find these fields by offset. A new field goes at the end.
#include <catch2/catch.hpp>

#include "attune/attune.h"
#include "core/backward_args.h"
#include "core/feature_args.h"

namespace attune {
namespace {

struct Place {
  template <class Struct, class Field>
  Place(Field Struct::* field, std::ptrdiff_t released_offset) : released(released_offset) {
    const Struct whole{};
    now = reinterpret_cast<const char*>(&(whole.*field)) - reinterpret_cast<const char*>(&whole);
  }

  std::ptrdiff_t released;
  std::ptrdiff_t now;
};

void keep_places(std::initializer_list<Place> places) {
  for (const Place& place : places) CHECK(place.now == place.released);
}

// clang-format off
TEST_CASE("the C API's fields stay where they were released") {
  {
    using S = attune_context_desc;
    keep_places({{&S::struct_size, 0}, {&S::device, 8}, {&S::pack_path, 16}, {&S::pack_data, 24},
                 {&S::pack_bytes, 32}, {&S::stream, 40}});
  }
  {
    using S = attune_plan_desc;
    keep_places({{&S::struct_size, 0}, {&S::dtype, 8}, {&S::kv_dtype, 12}, {&S::head_dim, 16},
                 {&S::head_dim_v, 20}, {&S::heads_q, 24}, {&S::heads_kv, 28}, {&S::kv, 32},
                 {&S::page_size, 36}, {&S::mask, 40}, {&S::window_left, 44}, {&S::window_right, 48},
                 {&S::sink_tokens, 52}, {&S::chunk, 56}, {&S::score, 60}, {&S::bias_dtype, 64},
                 {&S::numerics, 68}, {&S::options, 72}, {&S::max_batch, 76}, {&S::max_seqlen_q, 80},
                 {&S::max_seqlen_kv, 84}, {&S::max_tokens_q, 88}, {&S::splits, 92}, {&S::stream, 96},
                 {&S::score_mod, 104}, {&S::mask_mod, 112}, {&S::block_queries, 120}, {&S::block_keys, 124},
                 {&S::sparse, 128}, {&S::record, 132}, {&S::second_kv_dtype, 136}, {&S::reserved, 140}});
  }
  {
    using S = attune_plan_info;
    keep_places({{&S::struct_size, 0}, {&S::workspace_bytes, 8}, {&S::match, 16}, {&S::measured, 20},
                 {&S::splits, 24}, {&S::reserved, 28}, {&S::description, 32}, {&S::contract, 40},
                 {&S::work_list_bytes, 48}, {&S::least_workspace_bytes, 56}, {&S::warning, 64}});
  }
  {
    using S = attune_tensor;
    keep_places({{&S::data, 0}, {&S::outer_stride_bytes, 8}, {&S::token_stride_bytes, 16},
                 {&S::head_stride_bytes, 24}});
  }
  {
    using S = attune_head_values;
    keep_places({{&S::data, 0}, {&S::batch_stride_bytes, 8}, {&S::head_stride_bytes, 16}});
  }
  {
    using S = attune_lse;
    keep_places({{&S::data, 0}, {&S::batch_stride_bytes, 8}, {&S::head_stride_bytes, 16}});
  }
  {
    using S = attune_sequences;
    keep_places({{&S::tokens, 0}, {&S::cu_seqlens, 8}, {&S::seq_lens, 16}});
  }
  {
    using S = attune_kv;
    keep_places({{&S::k, 0}, {&S::v, 32}, {&S::k_group_stride_bytes, 64}, {&S::v_channel_stride_bytes, 72},
                 {&S::sequences, 80}, {&S::kv_starts, 104}, {&S::pages, 112}, {&S::page_ids, 120},
                 {&S::page_ids_size, 128}, {&S::page_ids_stride_bytes, 136}, {&S::kv_indptr, 144},
                 {&S::kv_last_page_len, 152}, {&S::k_descale, 160}, {&S::v_descale, 184}});
  }
  {
    using S = attune_launch_args;
    keep_places({{&S::struct_size, 0}, {&S::stream, 8}, {&S::batch, 16}, {&S::scale, 20}, {&S::q, 24},
                 {&S::queries, 56}, {&S::kv, 80}, {&S::o, 288}, {&S::lse, 320}, {&S::workspace, 344},
                 {&S::workspace_bytes, 352}, {&S::key_mask, 360}, {&S::key_mask_stride_bytes, 368},
                 {&S::tree_mask, 376}, {&S::tree_mask_offsets, 384}, {&S::tree_mask_bytes, 392},
                 {&S::softcap, 396}, {&S::alibi_slopes, 400}, {&S::bias, 424}, {&S::sinks, 456},
                 {&S::q_descale, 464}, {&S::q_descale_group_stride_bytes, 488}, {&S::mask_width, 496},
                 {&S::work_list, 504}, {&S::dropout, 512}, {&S::dropout_first_head, 516},
                 {&S::dropout_seed, 520}, {&S::dropout_sequence_ids, 528}, {&S::captures, 536},
                 {&S::block_map, 1176}, {&S::page_lists, 1248}, {&S::second_pool, 1320},
                 {&S::largest_scores, 1400}});
  }
  {
    using S = attune_array;
    keep_places({{&S::data, 0}, {&S::sizes, 8}, {&S::strides_bytes, 40}});
  }
  {
    using S = attune_captures;
    keep_places({{&S::tensors, 0}, {&S::floats, 576}, {&S::ints, 608}});
  }
  {
    using S = attune_second_pool;
    keep_places({{&S::k, 0}, {&S::pages, 32}, {&S::page_size, 40}, {&S::slots, 48}, {&S::slots_size, 56},
                 {&S::slots_stride_bytes, 64}, {&S::seq_lens, 72}});
  }
  {
    using S = attune_gradients;
    keep_places({{&S::struct_size, 0}, {&S::d_o, 8}, {&S::d_lse, 40}, {&S::d_q, 64}, {&S::d_k, 96},
                 {&S::d_v, 128}, {&S::d_sinks, 160}, {&S::d_bias, 168}, {&S::delta, 200}});
  }
  {
    using S = attune_append_args;
    keep_places({{&S::struct_size, 0}, {&S::stream, 8}, {&S::batch, 16}, {&S::reserved, 20}, {&S::new_k, 24},
                 {&S::new_v, 56}, {&S::new_tokens, 88}, {&S::kv, 112}, {&S::workspace, 320},
                 {&S::workspace_bytes, 328}, {&S::slots, 336}});
  }
  {
    using S = attune_merge_args;
    keep_places({{&S::struct_size, 0}, {&S::stream, 8}, {&S::batch, 16}, {&S::tokens, 20}, {&S::o_a, 24},
                 {&S::lse_a, 56}, {&S::o_b, 80}, {&S::lse_b, 112}, {&S::o, 136}, {&S::lse, 168}});
  }
}

TEST_CASE("the kernels' arguments stay where they were released") {
  {
    using S = TensorArg;
    keep_places({{&S::address, 0}, {&S::token_stride_bytes, 8}, {&S::head_stride_bytes, 16},
                 {&S::outer_stride_bytes, 24}});
  }
  {
    using S = HeadValuesArg;
    keep_places({{&S::address, 0}, {&S::batch_stride_bytes, 8}, {&S::head_stride_bytes, 16}});
  }
  {
    using S = KernelArgs;
    keep_places({{&S::q, 0}, {&S::k, 32}, {&S::v, 64}, {&S::o, 96}, {&S::lse, 128},
                 {&S::lse_head_stride_bytes, 136}, {&S::lse_batch_stride_bytes, 144}, {&S::cu_seqlens_q, 152},
                 {&S::seq_lens_q, 160}, {&S::cu_seqlens_k, 168}, {&S::seq_lens, 176}, {&S::kv_starts, 184},
                 {&S::seqlen_q, 192}, {&S::seqlen_kv, 196}, {&S::block_table, 200},
                 {&S::block_table_stride_bytes, 208}, {&S::kv_indptr, 216}, {&S::kv_last_page_len, 224},
                 {&S::scale, 232}, {&S::page_size, 236}, {&S::partial_outputs, 240}, {&S::partial_stats, 248},
                 {&S::batch, 256}, {&S::heads_kv, 260}, {&S::group_size, 264}, {&S::max_seqlen_q, 268},
                 {&S::max_tokens_q, 272}, {&S::row_tiles, 276}, {&S::splits, 280},
                 {&S::combine_slices_log2, 284}, {&S::by_heads_kv, 288}, {&S::by_group_size, 296},
                 {&S::by_splits, 304}, {&S::max_seqlen_kv, 312}, {&S::partials_per_row, 316},
                 {&S::splits_own_groups, 320}, {&S::softcap, 324}, {&S::k_group_stride_bytes, 328},
                 {&S::v_channel_stride_bytes, 332}, {&S::key_mask, 336}, {&S::key_mask_stride_bytes, 344},
                 {&S::tree_mask, 352}, {&S::tree_mask_offsets, 360}, {&S::bias, 368}, {&S::alibi_slopes, 400},
                 {&S::sinks, 424}, {&S::q_descale, 432}, {&S::k_descale, 456}, {&S::v_descale, 480},
                 {&S::q_descale_group_stride_bytes, 504}, {&S::kv_room, 512}, {&S::last_page, 516},
                 {&S::most_keys, 520}, {&S::tree_mask_room_bytes, 524}, {&S::most_queries, 528},
                 {&S::partial_token_rows, 532}, {&S::combine_workgroups, 536}, {&S::list, 544},
                 {&S::dropout, 584}, {&S::dropout_first_head, 588}, {&S::dropout_seed, 592},
                 {&S::dropout_sequence_ids, 600}});
    CHECK(sizeof(S) >= 608);  // Stored kernels read so many bytes.
  }
  {
    using S = ArrayArg;
    keep_places({{&S::address, 0}, {&S::stride_bytes, 8}, {&S::sizes, 40}});
  }
  {
    using S = PoolArg;
    keep_places({{&S::k, 0}, {&S::slots, 32}, {&S::page_size, 36}, {&S::by_page_size, 40}});
  }
  {
    using S = FeatureArgs;
    keep_places({{&S::tensors, 0}, {&S::floats, 448}, {&S::ints, 480}, {&S::block_map, 512},
                 {&S::page_lists, 568}, {&S::pool, 624}, {&S::second_pool, 672}, {&S::second_list, 720},
                 {&S::second_list_stride_bytes, 728}, {&S::second_lengths, 736}, {&S::second_list_size, 744},
                 {&S::largest_scores, 752}});
    keep_places({{&WithFeatures<KernelArgs>::features, 1024}, {&WithFeatures<BackwardArgs>::features, 1024}});
  }
  {
    using S = ItemsArg;
    keep_places({{&S::first_chain, 0}, {&S::chains, 4}, {&S::section_chains, 8}, {&S::tiles, 12}});
  }
  {
    using S = BackwardArgs;
    keep_places({{&S::d_o, 640}, {&S::d_q, 672}, {&S::d_k, 704}, {&S::d_v, 736}, {&S::d_bias, 768},
                 {&S::d_lse, 800}, {&S::delta, 824}, {&S::row_stats, 848}, {&S::d_sinks, 872},
                 {&S::tokens_q, 880}, {&S::clear_workgroups, 884}, {&S::chain_heads, 888},
                 {&S::by_chain_heads, 892}, {&S::by_tokens_q, 900}, {&S::items, 908}, {&S::first_band, 924},
                 {&S::end_band, 928}, {&S::is_first_pass, 932}, {&S::folded_splits, 936}, {&S::spill, 944},
                 {&S::spill_keys, 952}, {&S::spill_tiles, 956}});
  }
  {
    using S = MergeArgs;
    keep_places({{&S::o_a, 0}, {&S::o_b, 32}, {&S::o, 64}, {&S::lse_a, 96}, {&S::lse_b, 120}, {&S::lse, 144},
                 {&S::tokens, 168}, {&S::heads, 172}});
  }
  {
    using S = AppendArgs;
    keep_places({{&S::new_k, 640}, {&S::new_v, 672}, {&S::tokens, 704}, {&S::slots, 712}});
  }
  {
    using S = BadIndex;
    keep_places({{&S::subject, 0}, {&S::index, 4}, {&S::value, 8}, {&S::least, 12}, {&S::most, 16}});
  }
  {
    using S = CheckArgs;
    keep_places({{&S::findings, 640}, {&S::safe_cu_seqlens_q, 648}, {&S::safe_seq_lens_q, 656},
                 {&S::safe_seq_lens, 664}, {&S::safe_kv_starts, 672}, {&S::tokens_q, 680},
                 {&S::tokens_kv, 684}, {&S::pages, 688}, {&S::page_ids_size, 692}, {&S::most_pages, 696},
                 {&S::appending, 700}, {&S::tree_mask_bytes, 704}, {&S::second_list, 712},
                 {&S::second_list_stride_bytes, 720}, {&S::second_lengths, 728},
                 {&S::second_list_size, 736}, {&S::second_pool_slots, 740}});
  }
}
// clang-format on

}  // namespace
}  // namespace attune
