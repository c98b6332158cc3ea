attune_component(attune_templates
  SOURCES candidates.cpp legality.cpp schedule.cpp templates.cpp
          parts/attention.cpp parts/bounds.cpp parts/elements.cpp parts/epilogue.cpp parts/fold.cpp
          parts/kv_source.cpp parts/mask.cpp parts/scores.cpp parts/segments.cpp parts/sequence.cpp
          cache/append.cpp cache/check_indices.cpp
          forward/combine.cpp forward/decode.cpp forward/merge.cpp forward/prefill.cpp
          parts/softmax.cpp parts/tile.cpp parts/totals.cpp parts/work.cpp
          targets/cdna.cpp targets/exchange.cpp targets/footprint.cpp targets/hopper_mma.cpp targets/hopper_pipeline.cpp
          targets/hopper_ring.cpp targets/hopper_wgmma.cpp targets/mfma_stream.cpp targets/plan.cpp
          targets/staging.cpp targets/target.cpp
  USES attune_core attune_generator
  HIDES fmt::fmt)
# Templates run for milliseconds, and are edited often.
target_compile_options(attune_templates PRIVATE -O0)
