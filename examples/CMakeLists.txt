add_executable(rings rings.cpp)
target_link_libraries(rings PRIVATE Lockstep::Lockstep)
set_target_properties(rings PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

if(LOCKSTEP_TESTS)
  add_test(NAME example/rings COMMAND rings)
endif()
