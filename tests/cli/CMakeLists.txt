attune_test(cli
  SOURCES environment_test.cpp functions_test.cpp outputs_test.cpp run_backward_test.cpp run_test.cpp
          training_test.cpp tuning_test.cpp
  USES attune_tuner
  NEEDS attune attune-worker attune_shared)
target_compile_definitions(test-cli PRIVATE ATTUNE_CXX="${CMAKE_CXX_COMPILER}" ATTUNE_GENERATOR="${CMAKE_GENERATOR}")

add_library(flawed_hip MODULE flawed_hip.c)
attune_compile_options(flawed_hip)
target_compile_definitions(flawed_hip PRIVATE _GNU_SOURCE)
set_target_properties(flawed_hip PROPERTIES C_VISIBILITY_PRESET default)
# It calls nothing of the simulator's by name.
target_link_options(flawed_hip PRIVATE LINKER:--no-as-needed)
target_link_libraries(flawed_hip PRIVATE attune_sim ${CMAKE_DL_LIBS})

attune_test(doctor SOURCES doctor_test.cpp USES attune_tuner fmt::fmt nlohmann_json::nlohmann_json NEEDS attune flawed_hip)
target_compile_definitions(test-doctor PRIVATE ATTUNE_FLAWED_HIP="$<TARGET_FILE:flawed_hip>")

set(name "cli: a job array and its merge run on a real Slurm")
add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/slurm_test.sh ${PROJECT_SOURCE_DIR} $<TARGET_FILE:attune>)
set_tests_properties(${name} PROPERTIES
  SKIP_RETURN_CODE 77 ENVIRONMENT "ATTUNE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache;ATTUNE_CALIBRATION_DIR=")
