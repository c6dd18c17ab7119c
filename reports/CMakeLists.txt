if(LOCKSTEP_TESTS)
  add_test(NAME reports COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/tests/run.sh
                                ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(reports PROPERTIES LABELS reports SKIP_RETURN_CODE 77 COST 100)
endif()
