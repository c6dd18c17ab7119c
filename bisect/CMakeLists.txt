find_package(Boost REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED GLOBAL)
find_package(Threads REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

add_library(lockstep_bisect STATIC)
lockstep_compile(lockstep_bisect search TEPID FOLDERS stats search)
lockstep_compile(lockstep_bisect runner COLD FOLDERS . git runner)
lockstep_compile(lockstep_bisect metrics TEPID FOLDERS metrics)
# Whoever links this brings engine/base, alone or as part of the engine.
lockstep_require_layers(bisect engine/base)
target_include_directories(lockstep_bisect PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_bisect
  PUBLIC fmt::fmt
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::RE2 protobuf::libprotobuf
          Threads::Threads)

if(LOCKSTEP_TESTS)
  add_library(lockstep_bisect_simulation STATIC)
  lockstep_compile(lockstep_bisect_simulation simulation TEPID
                   FOLDERS benchmark EXCEPT benchmark/main.cpp)
  target_link_libraries(lockstep_bisect_simulation PUBLIC lockstep_bisect)
  add_executable(bisect_benchmark benchmark/main.cpp)
  target_link_libraries(bisect_benchmark PRIVATE lockstep_bisect_simulation lockstep_base)
  lockstep_tests(bisect_tests tests bisect lockstep_bisect_simulation lockstep_base)
endif()
