attune_component(attune_generator
  SOURCES amd_assembler.cpp amd_hazards.cpp amd_linker.cpp builder.cpp compile_cache.cpp dialects.cpp
          lowering.cpp numbers.cpp ptxas.cpp value.cpp wave.cpp
  USES attune_core attune_process
  HIDES attune_amdgpu attune_llvm fmt::fmt-header-only)

# The compile cache is keyed by the module and the toolchain, and these files are part of the toolchain. So an
# entry is served only if it passed today's check of wait states.
set(lowering_sources amd_assembler.cpp amd_hazards.cpp amd_linker.cpp dialects.cpp lowering.cpp ptxas.cpp
  ../amdgpu/disassembler.cpp ../amdgpu/instruction.h ../amdgpu/operands.cpp ../amdgpu/operands.h
  ../amdgpu/paths.cpp ../amdgpu/wait_states.cpp)
set(digests "")
foreach(source ${lowering_sources})
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
string(SUBSTRING ${digest} 0 8 digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lowering_sources})
set_source_files_properties(lowering.cpp PROPERTIES COMPILE_DEFINITIONS ATTUNE_LOWERING_DIGEST="${digest}")
