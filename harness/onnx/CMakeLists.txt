lockstep_library(TEPID USES tensors run FOLDERS ops)

# It carries its own libstdc++, which leaves ONNX Runtime free to load the one that it was built for.
# A sanitizer's runtime would load the system's first.
add_executable(lockstep-onnxruntime runner/main.cpp)
target_include_directories(lockstep-onnxruntime PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(lockstep-onnxruntime PRIVATE -O0 -fno-sanitize=all)
target_link_options(lockstep-onnxruntime PRIVATE -static-libstdc++ -static-libgcc -fno-sanitize=all)
target_link_libraries(lockstep-onnxruntime PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(lockstep-onnxruntime PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(lockstep_modules lockstep-onnxruntime)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(fuzz)
endif()
