find_package(pugixml REQUIRED)

lockstep_library(TEPID USES compare)
target_link_libraries(lockstep_results PUBLIC nlohmann_json::nlohmann_json PRIVATE pugixml::pugixml)

target_sources(lockstep_results PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(lockstep_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.cpp -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake
  BYPRODUCTS ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_dependencies(lockstep_results lockstep_commit)
