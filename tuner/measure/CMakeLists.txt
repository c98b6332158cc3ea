attune_component(attune_measure
  SOURCES cases.cpp check.cpp device_batch.cpp elements.cpp gpu.cpp inputs.cpp placement.cpp reference.cpp
  USES attune_core attune_runtime)
