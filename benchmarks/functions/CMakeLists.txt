add_executable(bench-functions races.cpp main.cpp)
attune_compile_options(bench-functions)
target_compile_options(bench-functions PRIVATE -O0)
target_link_libraries(bench-functions PRIVATE attune_tuner fmt::fmt-header-only)
