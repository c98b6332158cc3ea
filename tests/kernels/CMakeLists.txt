# The cases of test-kernels and test-gradients run side by side, so make-test-kernels compiles their kernels first,
# into packs. It uses the compiler plug-in, as users do.
add_executable(make-test-kernels make_test_kernels.cpp)
attune_compile_options(make-test-kernels)
target_link_libraries(make-test-kernels PRIVATE attune_tuner fmt::fmt-header-only)
add_dependencies(make-test-kernels attune_toolchain)

add_executable(check-kernel check_kernel.cpp)
attune_compile_options(check-kernel)
target_compile_options(check-kernel PRIVATE -O0)
target_link_libraries(check-kernel PRIVATE attune_tuner fmt::fmt-header-only)
add_dependencies(check-kernel attune_toolchain attune_sim)

# The rest of the arguments are make-test-kernels' options.
function(attune_test_packs target extension)
  set(packs "")
  foreach(arch gfx942 gfx950)
    set(pack ${PROJECT_BINARY_DIR}/test-kernels/${arch}${extension})
    add_custom_command(OUTPUT ${pack}
      COMMAND ${CMAKE_COMMAND} -E env ATTUNE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache
              $<TARGET_FILE:make-test-kernels> ${ARGN} ${arch} ${pack}
      DEPENDS make-test-kernels attune_toolchain
      COMMENT "Compiling the kernels under test into ${arch}${extension}")
    list(APPEND packs ${pack})
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${packs})
endfunction()

attune_test_packs(test-kernel-packs .pack)
attune_test(kernels
  SOURCES accuracy_test.cpp append_test.cpp bounds_test.cpp extremes_test.cpp functions_test.cpp
          graph_test.cpp index_check_test.cpp invariance_test.cpp known_faults_test.cpp merge_test.cpp
          same_bits.cpp steps_test.cpp under_test.cpp
  USES attune_measure
  NEEDS attune_sim test-kernel-packs)
target_compile_definitions(test-kernels PRIVATE ATTUNE_PACK_EXTENSION=".pack")

# The binary does not wait for its packs, so that it can be built for a pack of a few kernels.
attune_test_packs(test-gradient-packs .gradients.pack --gradients)
attune_test(gradients
  SOURCES gradients/accuracy_test.cpp gradients/api_test.cpp gradients/invariance_test.cpp
          gradients/known_faults_test.cpp same_bits.cpp under_test.cpp
  USES attune_verify
  NEEDS attune_sim)
target_compile_definitions(test-gradients PRIVATE ATTUNE_PACK_EXTENSION=".gradients.pack")

attune_test(space SOURCES space_test.cpp USES attune_tuner NEEDS attune_sim attune_toolchain)

# test-tiles takes the same route. Hopper's kernels are built too, so that they are known to compile.
add_executable(make-tile-kernels make_tile_kernels.cpp)
attune_compile_options(make-tile-kernels)
target_link_libraries(make-tile-kernels PRIVATE attune_tile fmt::fmt)

set(tile_files "")
foreach(arch gfx942 gfx950 sm_90a)
  set(file ${PROJECT_BINARY_DIR}/test-kernels/${arch}.tiles)
  add_custom_command(OUTPUT ${file}
    COMMAND make-tile-kernels ${arch} ${file}
    DEPENDS make-tile-kernels
    COMMENT "Compiling the ${arch} tile kernels")
  list(APPEND tile_files ${file})
endforeach()
add_custom_target(tile-kernels DEPENDS ${tile_files})

attune_test(tiles SOURCES tile_test.cpp USES attune_verify NEEDS attune_sim tile-kernels)
