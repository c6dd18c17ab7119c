find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(lockstep_harness STATIC ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
target_link_libraries(lockstep_harness PUBLIC lockstep_engine PRIVATE benchmark::benchmark)
# The matcher links this unit alone, so it must need nothing else of the harness.
lockstep_compile(lockstep_harness compare WARM FOLDERS compare)
set(per_element check/envelope.cpp check/network_golden.cpp check/generator.cpp)
lockstep_compile(lockstep_harness check_elements HOT FILES ${per_element})
lockstep_compile(lockstep_harness check TEPID FOLDERS check EXCEPT ${per_element})
lockstep_compile(lockstep_harness bench COLD FOLDERS bench)

foreach(part diff faults matcher model probe)
  add_subdirectory(${part})
endforeach()

add_custom_target(lockstep_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.cpp -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake
  BYPRODUCTS ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_dependencies(lockstep_harness lockstep_commit)

# Objects and not an archive, since each command registers itself.
add_library(lockstep_cli OBJECT)
lockstep_compile(lockstep_cli cli COLD FOLDERS cli EXCEPT cli/main.cpp)
lockstep_compile(lockstep_cli gate COLD FOLDERS gate merge)
target_link_libraries(lockstep_cli
  PUBLIC lockstep_harness lockstep_bisect nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11)

add_executable(lockstep cli/main.cpp)
target_compile_options(lockstep PRIVATE ${LOCKSTEP_COLD})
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
