attune_component(attune_runtime
  SOURCES cuda_device.cpp device.cpp hip_device.cpp loaded_kernel.cpp shared_library.cpp
  USES attune_core ${CMAKE_DL_LIBS})
