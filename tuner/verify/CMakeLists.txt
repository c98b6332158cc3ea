attune_component(attune_verify
  SOURCES cases.cpp check.cpp device_batch.cpp dispatch.cpp elements.cpp exact_bits.cpp feature_values.cpp
          function_reference.cpp gpu.cpp gradient_accuracy.cpp gradient_batch.cpp gradient_cases.cpp
          gradient_reference.cpp inputs.cpp invariance.cpp made_up_functions.cpp placement.cpp presentation.cpp
          random_cases.cpp random_functions.cpp records.cpp reference.cpp repeats.cpp row_scores.cpp
          small_arrays.cpp staging.cpp stream.cpp token_pool.cpp utility_checks.cpp workgroups.cpp
  USES attune_core attune_runtime)
