# It links the runtime as a file, and not as a target, so that today's attune.h is on no include path.
add_executable(released-program program.c)
attune_compile_options(released-program)
target_include_directories(released-program SYSTEM PRIVATE files/0.1.0)
target_link_libraries(released-program PRIVATE $<TARGET_LINKER_FILE:attune_shared> attune_sim m)
add_dependencies(released-program attune_shared)

attune_test(released
  SOURCES files_test.cpp layouts_test.cpp upgrade_test.cpp
  USES attune_tuner
  NEEDS attune attune-worker released-program)
target_compile_definitions(test-released PRIVATE ATTUNE_CMAKE="${CMAKE_COMMAND}")
