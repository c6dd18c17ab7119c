find_package(benchmark REQUIRED)

lockstep_library(COLD USES check bisect)
target_link_libraries(lockstep_bench PRIVATE benchmark::benchmark)
