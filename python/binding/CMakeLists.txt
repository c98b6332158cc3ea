# attune._native, which holds its own copy of the runtime. nanobind's split mode gives one module for every
# Python from 3.10; the part that depends on the version is the package nanobind-backend.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(_native BACKEND_MODULE nanobind_backend NOMINSIZE NB_SUPPRESS_WARNINGS PROTECT_STACK
  append.cpp arguments.cpp backward.cpp device.cpp forward.cpp functions.cpp geometry.cpp host.cpp merge.cpp
  module.cpp options.cpp plans.cpp sparse.cpp step_plan.cpp tensor.cpp)
attune_compile_options(_native)
target_link_libraries(_native PRIVATE attune_runtime)
# Its copy stays apart from any libattune that the process has.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native LIBRARY DESTINATION attune)
