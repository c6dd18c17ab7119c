find_package(PkgConfig REQUIRED)
pkg_check_modules(DW REQUIRED IMPORTED_TARGET GLOBAL libdw)

lockstep_compile(lockstep_harness probe COLD FOLDERS .)
target_link_libraries(lockstep_harness PUBLIC lockstep_bisect PRIVATE PkgConfig::DW ${CMAKE_DL_LIBS})

if(LOCKSTEP_TESTS)
  add_subdirectory(tests)
endif()
