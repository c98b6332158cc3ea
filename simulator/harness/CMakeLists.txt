# What the simulator's tests and benchmarks share. It is an ordinary HIP client, compiled against HIP's own headers.
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h)
if(NOT HIP_INCLUDE_DIR)
  message(FATAL_ERROR "The tests and benchmarks need HIP's headers (Debian: libamdhip64-dev)")
endif()
attune_component(attune_sim_harness SOURCES attention.cpp client.cpp tensor.cpp USES attune_sim HIDES LLVMSupport)
target_include_directories(attune_sim_harness SYSTEM PUBLIC ${HIP_INCLUDE_DIR} PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(attune_sim_harness PUBLIC __HIP_PLATFORM_AMD__)
