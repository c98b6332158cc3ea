add_subdirectory(tile)

attune_component(attune_templates
  SOURCES templates.cpp
          attention/attention.cpp attention/block_map.cpp attention/block_set.cpp attention/bounds.cpp
          attention/dropout.cpp attention/epilogue.cpp attention/fold.cpp attention/function_mask.cpp
          attention/key_blocks.cpp attention/kv_source.cpp attention/mask.cpp attention/scores.cpp
          attention/segments.cpp attention/sequence.cpp attention/softmax.cpp attention/spec.cpp
          attention/token_list.cpp attention/totals.cpp attention/work.cpp
          backward/backward.cpp backward/items.cpp backward/key_gradients.cpp backward/query_blocks.cpp
          backward/query_gradients.cpp backward/schedules.cpp backward/score_gradients.cpp
          backward/small_kernels.cpp backward/spec.cpp backward/spill.cpp
          cache/append.cpp cache/check_indices.cpp
          forward/combine.cpp forward/decode.cpp forward/kernel.cpp forward/merge.cpp forward/prefill.cpp
          forward/relay.cpp
          function/intervals.cpp function/operations.cpp function/slopes.cpp function/tile_function.cpp
          function/traits.cpp
          schedule/candidates.cpp schedule/footprint.cpp schedule/legality.cpp schedule/schedule.cpp
          schedule/refinements.cpp schedule/space.cpp
          schedule/list_builder.cpp schedule/list_reader.cpp schedule/scheduler.cpp schedule/splits.cpp
  USES attune_core attune_generator attune_tile
  HIDES fmt::fmt-header-only)
