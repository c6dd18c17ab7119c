find_package(PkgConfig REQUIRED)
pkg_check_modules(DW REQUIRED IMPORTED_TARGET GLOBAL libdw)

lockstep_sources(sources .)
target_sources(lockstep_harness PRIVATE ${sources})
target_link_libraries(lockstep_harness PUBLIC lockstep_bisect PRIVATE PkgConfig::DW ${CMAKE_DL_LIBS})
set_source_files_properties(${sources} TARGET_DIRECTORY lockstep_harness
                            PROPERTIES COMPILE_OPTIONS ${LOCKSTEP_COLD})

if(LOCKSTEP_TESTS)
  add_subdirectory(tests)
endif()
