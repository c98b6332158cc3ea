add_executable(bench-versus-aiter contest.cpp main.cpp)
attune_compile_options(bench-versus-aiter)
target_compile_options(bench-versus-aiter PRIVATE -O0)
target_link_libraries(bench-versus-aiter
  PRIVATE attune_aiter_launch attune_compiler attune_measure fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(bench-versus-aiter attune_sim)
