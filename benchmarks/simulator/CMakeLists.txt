attune_component(attune_aiter_launch SOURCES aiter_launch.cpp USES attune_sim_header HIDES attune_text_file)
attune_component(attune_aiter SOURCES aiter.cpp USES attune_aiter_launch attune_sim_harness)

add_executable(benchmark-simulator fit.cpp main.cpp published.cpp)
attune_compile_options(benchmark-simulator)
target_compile_definitions(benchmark-simulator PRIVATE
  ATTUNE_PUBLISHED_TIMES="${CMAKE_CURRENT_SOURCE_DIR}/published.csv")
target_link_libraries(benchmark-simulator PRIVATE attune_aiter attune_text_file fmt::fmt)
