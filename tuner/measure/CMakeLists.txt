attune_component(attune_measure
  SOURCES bench.cpp bench_gradients.cpp conditions.cpp crew.cpp least_cost.cpp measurer.cpp peaks.cpp
          progress.cpp stopwatch.cpp supervisor.cpp timing_model.cpp
  USES attune_process attune_search attune_verify)

add_executable(attune-worker worker_main.cpp)
attune_compile_options(attune-worker)
target_link_libraries(attune-worker PRIVATE attune_measure)
