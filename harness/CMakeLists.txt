find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

lockstep_sources(sources bench compare check)
add_library(lockstep_harness STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
target_link_libraries(lockstep_harness PUBLIC lockstep_engine PRIVATE benchmark::benchmark)
lockstep_precompile(lockstep_harness)
# Only the files that touch every element are worth optimising in full.
list(FILTER sources EXCLUDE REGEX "/(compare|error_map|call_check|envelope|generator|recipe.*)\\.cpp$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS ${LOCKSTEP_TEPID})

foreach(part diff faults matcher model probe)
  add_subdirectory(${part})
endforeach()

add_custom_target(lockstep_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.cpp -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake
  BYPRODUCTS ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_dependencies(lockstep_harness lockstep_commit)

# Objects and not an archive, since each command registers itself.
lockstep_sources(commands cli gate merge)
list(FILTER commands EXCLUDE REGEX "/main\\.cpp$")
add_library(lockstep_cli OBJECT ${commands})
target_link_libraries(lockstep_cli
  PUBLIC lockstep_harness lockstep_bisect nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11)
target_compile_options(lockstep_cli PRIVATE ${LOCKSTEP_COLD})
lockstep_precompile(lockstep_cli nlohmann/json.hpp)

add_executable(lockstep cli/main.cpp)
target_link_libraries(lockstep PRIVATE lockstep_cli)
add_dependencies(lockstep lockstep_modules)

# The build tree has the layout of a bundle, so the program finds its data in one way.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep)
foreach(folder cases golden reports)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/lockstep/${folder}
       SYMBOLIC)
endforeach()

if(LOCKSTEP_TESTS)
  add_subdirectory(tests)
endif()
