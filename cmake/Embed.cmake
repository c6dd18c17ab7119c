# Adds to TARGET a function `std::string_view lockstep::SYMBOL()` that returns the bytes of FILE.
# The assembler reads the file, which is far quicker to build than an array literal.
function(lockstep_embed target symbol file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${target}_${symbol}.cpp)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.cpp.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${file})
  target_sources(${target} PRIVATE ${source})
endfunction()
