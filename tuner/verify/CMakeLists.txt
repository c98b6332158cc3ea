attune_component(attune_verify
  SOURCES cases.cpp check.cpp device_batch.cpp elements.cpp feature_values.cpp gpu.cpp inputs.cpp invariance.cpp
          placement.cpp presentation.cpp random_cases.cpp reference.cpp small_arrays.cpp stream.cpp workgroups.cpp
  USES attune_core attune_runtime)
