add_executable(rings rings.cpp)
target_link_libraries(rings PRIVATE Lockstep::Lockstep)
set_target_properties(rings PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

if(LOCKSTEP_TESTS)
  add_test(NAME example/rings COMMAND rings)

  add_executable(own_test own_test.cpp)
  target_link_libraries(own_test PRIVATE Lockstep::Matcher GTest::gmock GTest::gtest_main)
  target_compile_options(own_test PRIVATE -O0)
  set_target_properties(own_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_test(NAME example/own_test COMMAND own_test)

  foreach(language c cuda)
    add_test(NAME example/plugin-${language}
             COMMAND bash ${PROJECT_SOURCE_DIR}/tests/plugin_examples_test.sh
                     ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${language})
    set_tests_properties(example/plugin-${language} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()
