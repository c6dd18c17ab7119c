pkg_check_modules(DW REQUIRED IMPORTED_TARGET GLOBAL libdw)

lockstep_library(COLD USES results)
target_link_libraries(lockstep_doctor PRIVATE PkgConfig::DW ${CMAKE_DL_LIBS})
