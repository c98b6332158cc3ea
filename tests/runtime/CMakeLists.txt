attune_test(runtime
  SOURCES backward_test.cpp c_api_test.cpp feature_arguments_test.cpp scratch_limit_test.cpp selection_test.cpp
  USES attune_tuner Threads::Threads
  NEEDS attune_sim attune_toolchain)
if(TARGET idle_driver)
  target_sources(test-runtime PRIVATE hip_test.cpp)
  target_compile_definitions(test-runtime PRIVATE ATTUNE_IDLE_DRIVER="$<TARGET_FILE:idle_driver>")
  add_dependencies(test-runtime idle_driver)
endif()

attune_fuzzer(pack "runtime: the pack reader survives fuzzing"
  SOURCE pack_fuzzer.cpp
  FUZZES core/launch_geometry.cpp core/pack.cpp core/pack_container.cpp core/problem.cpp core/scratch_limit.cpp
         core/shape.cpp runtime/loaded_kernel.cpp runtime/selection.cpp
  USES attune_runtime
  FLAGS -runs=20000 -max_len=2048)
