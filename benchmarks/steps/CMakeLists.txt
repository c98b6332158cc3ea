add_executable(bench-steps main.cpp)
attune_compile_options(bench-steps)
target_compile_options(bench-steps PRIVATE -O0)
target_link_libraries(bench-steps PRIVATE attune_tuner)
