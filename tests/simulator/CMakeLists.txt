find_program(ATTUNE_CLANG clang HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

attune_test(simulator
  SOURCES checks_test.cpp command_test.cpp compiled_test.cpp cross_lane_test.cpp hip_test.cpp matrix_test.cpp
          memory_test.cpp opcode_test.cpp rocm_test.cpp support.cpp timing_test.cpp triton_test.cpp
  USES attune_process attune_sim_harness attune_runtime fmt::fmt nlohmann_json::nlohmann_json
  NEEDS attune test-kernel-packs)
target_compile_definitions(test-simulator PRIVATE ATTUNE_CLANG="${ATTUNE_CLANG}" ATTUNE_CXX="${CMAKE_CXX_COMPILER}")

add_test(NAME "simulator: instructions give the same results without AVX2" COMMAND test-simulator [instructions])
set_tests_properties("simulator: instructions give the same results without AVX2"
  PROPERTIES ENVIRONMENT ATTUNE_SIM_PORTABLE=1)

# conda-forge's HIP needs a newer C++ library than Debian's, and brings one.
add_test(NAME "simulator: the real HIP runtime of ROCm 6.3" COMMAND test-simulator [real-hip])
set_tests_properties("simulator: the real HIP runtime of ROCm 6.3"
  PROPERTIES ENVIRONMENT LD_PRELOAD=${PROJECT_BINARY_DIR}/outside/rocm/lib/libstdc++.so.6)

# An ordinary HIP program. rocm_test.cpp builds it again, against newer headers.
add_executable(hip-abi-check hip_abi_check.cpp)
attune_compile_options(hip-abi-check)
target_link_libraries(hip-abi-check PRIVATE attune_sim_harness)
add_test(NAME "simulator: the ABI agrees with the installed HIP headers" COMMAND hip-abi-check)
