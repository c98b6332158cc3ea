attune_component(attune_runtime
  SOURCES c_api.cpp cuda_device.cpp device.cpp hip_device.cpp loaded_kernel.cpp plan.cpp recording.cpp
    selection.cpp shared_library.cpp
  USES attune_core ${CMAKE_DL_LIBS})
target_include_directories(attune_runtime PUBLIC include)
target_compile_definitions(attune_runtime PRIVATE ATTUNE_VERSION="${PROJECT_VERSION}")

# libattune, as users link it. `attune library` finds the archive, the header and the map in the build tree.
foreach(kind STATIC SHARED)
  string(TOLOWER attune_${kind} target)
  add_library(${target} ${kind} $<TARGET_OBJECTS:attune_core> $<TARGET_OBJECTS:attune_runtime>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME attune LINKER_LANGUAGE CXX)
  target_include_directories(${target} INTERFACE include)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(attune_shared PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(attune_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
configure_file(include/attune/attune.h ${PROJECT_BINARY_DIR}/include/attune/attune.h COPYONLY)
configure_file(exports.map ${PROJECT_BINARY_DIR}/lib/attune/exports.map COPYONLY)
