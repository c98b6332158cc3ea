attune_component(attune_tile
  SOURCES column_values.cpp elements.cpp mailbox.cpp plan.cpp records.cpp row_addresses.cpp staging.cpp
          target.cpp tile.cpp
          cdna/fragments.cpp cdna/mfma_stream.cpp cdna/plan.cpp cdna/target.cpp
          hopper/conversion.cpp hopper/mma.cpp hopper/pipeline.cpp hopper/plan.cpp
          hopper/ring.cpp hopper/wgmma.cpp
  USES attune_core attune_generator
  HIDES fmt::fmt-header-only)
# The rest of templates/ is not on this component's include path. core/ is, so its attention types are banned.
set(ban ${CMAKE_CURRENT_BINARY_DIR}/ban_attention.h)
file(CONFIGURE OUTPUT ${ban} CONTENT "#pragma GCC poison Problem KernelArgs\n")
target_compile_options(attune_tile PRIVATE -include ${ban})
