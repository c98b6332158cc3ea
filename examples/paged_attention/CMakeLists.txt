# Set CMAKE_PREFIX_PATH to the folder that `attune library` wrote. Without an AMD GPU, set HIP_LIBRARY to
# libattune_sim.so.
cmake_minimum_required(VERSION 3.16)
project(paged_attention LANGUAGES CXX)

find_package(attune_kernels REQUIRED CONFIG)
# The program has no GPU code of its own, so any C++ compiler will do.
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS $ENV{ROCM_PATH}/include /opt/rocm/include)
find_library(HIP_LIBRARY amdhip64 HINTS $ENV{ROCM_PATH}/lib /opt/rocm/lib)

add_executable(paged_attention main.cpp)
target_compile_features(paged_attention PRIVATE cxx_std_17)
target_compile_definitions(paged_attention PRIVATE __HIP_PLATFORM_AMD__)
target_include_directories(paged_attention SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
target_link_libraries(paged_attention PRIVATE attune::kernels ${HIP_LIBRARY})
