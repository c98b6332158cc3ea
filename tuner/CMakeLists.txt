# These three make up attune-worker, which has no compiler.
add_subdirectory(verify)
add_subdirectory(search)
add_subdirectory(measure)

add_subdirectory(fit)
add_subdirectory(workload)

attune_component(attune_compiler SOURCES compiler.cpp USES attune_templates HIDES fmt::fmt-header-only)

add_library(attune_toolchain MODULE toolchain_plugin.cpp)
attune_compile_options(attune_toolchain)
target_link_libraries(attune_toolchain PRIVATE attune_compiler)
# Its LLVM must not meet the one that ROCm loads.
target_link_options(attune_toolchain PRIVATE LINKER:--exclude-libs,ALL)

attune_component(attune_tuner
  SOURCES defaults.cpp job_outline.cpp toolchain.cpp tune.cpp
          doctor/calibration.cpp doctor/doctor.cpp doctor/examiner.cpp doctor/kernel_checks.cpp
          doctor/kernels_under_test.cpp doctor/problems_under_test.cpp doctor/report_file.cpp
          doctor/standard_shapes.cpp doctor/thorough.cpp
          packaging/library.cpp packaging/packing.cpp packaging/review.cpp packaging/upkeep.cpp
          replay/replay.cpp replay/replay_accuracy.cpp replay/safetensors.cpp replay/saved_batch.cpp
          replay/saved_features.cpp replay/saved_functions.cpp replay/saved_gradients.cpp replay/saved_inputs.cpp
          replay/saved_lists.cpp replay/tensor_reader.cpp
          report/charts.cpp report/findings.cpp report/report.cpp
          workload/config_doubts.cpp workload/config_file.cpp workload/config_geometry.cpp
          workload/config_layers.cpp workload/config_section.cpp workload/config_sparse.cpp workload/model.cpp
          workload/model_config.cpp
          workload/json.cpp workload/spellings.cpp workload/workload.cpp workload/workload_file.cpp
          workload/workload_row.cpp workload/serving_steps.cpp workload/training.cpp
  USES attune_core attune_db attune_measure
  HIDES attune_fit attune_text_file fmt::fmt-header-only nlohmann_json::nlohmann_json)
attune_precompile(attune_tuner fmt/format.h nlohmann/json.hpp)
