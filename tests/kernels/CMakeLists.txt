# test-kernels holds no compiler, so it also runs on a GPU machine that has no LLVM. It takes its kernels from
# packs that make-test-kernels writes.
add_executable(make-test-kernels make_test_kernels.cpp problems_under_test.cpp)
attune_compile_options(make-test-kernels)
target_link_libraries(make-test-kernels PRIVATE attune_compiler attune_measure fmt::fmt)

set(packs "")
foreach(arch gfx942 gfx950)
  set(pack ${PROJECT_BINARY_DIR}/test-kernels/${arch}.pack)
  add_custom_command(OUTPUT ${pack}
    COMMAND ${CMAKE_COMMAND} -E env ATTUNE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache
            $<TARGET_FILE:make-test-kernels> ${arch} ${pack}
    DEPENDS make-test-kernels
    COMMENT "Compiling the ${arch} kernels under test")
  list(APPEND packs ${pack})
endforeach()
add_custom_target(test-kernel-packs DEPENDS ${packs})

attune_test(kernels
  SOURCES accuracy_test.cpp extremes_test.cpp graph_test.cpp invariance_test.cpp known_faults_test.cpp
          under_test.cpp utility_test.cpp
  USES attune_measure
  NEEDS attune_sim test-kernel-packs)
