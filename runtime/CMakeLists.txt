attune_component(attune_runtime
  SOURCES arguments.cpp backward_plan.cpp backward_program.cpp c_api.cpp call.cpp context.cpp cuda_device.cpp
    description.cpp feature_arguments.cpp device.cpp hip_device.cpp index_check.cpp launch_cost.cpp loaded_kernel.cpp plan.cpp program.cpp
    python_packages.cpp recording.cpp selection.cpp shared_library.cpp
  USES attune_core ${CMAKE_DL_LIBS})
target_include_directories(attune_runtime PUBLIC include)
target_compile_definitions(attune_runtime PRIVATE ATTUNE_VERSION="${PROJECT_VERSION}")

# libattune, as users link it.
foreach(kind STATIC SHARED)
  string(TOLOWER attune_${kind} target)
  add_library(${target} ${kind} $<TARGET_OBJECTS:attune_core> $<TARGET_OBJECTS:attune_runtime>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME attune LINKER_LANGUAGE CXX)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
add_library(attune::attune ALIAS attune_shared)
add_library(attune::attune_static ALIAS attune_static)
target_link_libraries(attune_static INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> $<$<LINK_LANGUAGE:C>:m>)
# A user's shared library keeps its copy to itself, or another one in the process would take its place.
target_link_options(attune_static INTERFACE LINKER:--exclude-libs,libattune.a)
set_target_properties(attune_shared PROPERTIES
  EXPORT_NAME attune VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(attune_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)

# `attune library` finds these beside the archive, in a build tree as in an installation.
foreach(header attune.h attune.hpp)
  configure_file(include/attune/${header} ${PROJECT_BINARY_DIR}/include/attune/${header} COPYONLY)
endforeach()
configure_file(exports.map ${PROJECT_BINARY_DIR}/lib/attune/exports.map COPYONLY)
foreach(file attune/kernels.h attune_kernels-config.cmake kernels.c)
  configure_file(../cmake/kernel_library/${file} ${PROJECT_BINARY_DIR}/lib/attune/kernel_library/${file} COPYONLY)
endforeach()
