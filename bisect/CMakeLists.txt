find_package(Boost REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

lockstep_sources(sources . stats search system git runner)
add_library(lockstep_bisect STATIC ${sources})
target_include_directories(lockstep_bisect PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_bisect
  PUBLIC fmt::fmt
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::RE2 Threads::Threads)
lockstep_precompile(lockstep_bisect)
lockstep_sources(cold_sources . system git runner)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS ${LOCKSTEP_COLD})

if(LOCKSTEP_TESTS)
  add_library(lockstep_bisect_simulation STATIC benchmark/scenarios.cpp benchmark/simulation.cpp)
  target_link_libraries(lockstep_bisect_simulation PUBLIC lockstep_bisect)
  add_executable(bisect_benchmark benchmark/main.cpp)
  target_link_libraries(bisect_benchmark PRIVATE lockstep_bisect_simulation)
  lockstep_tests(bisect_tests tests bisect lockstep_bisect_simulation)
endif()
