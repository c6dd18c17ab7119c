find_package(Protobuf REQUIRED GLOBAL)
# ONNX's own package file also demands libraries that Debian ships apart.
find_library(ONNX_PROTO_LIBRARY onnx_proto REQUIRED)
find_path(ONNX_INCLUDE_DIR onnx/onnx_pb.h REQUIRED)

lockstep_sources(sources . ops)
target_sources(lockstep_harness PRIVATE ${sources})
target_link_libraries(lockstep_harness PRIVATE ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf
                                               ${CMAKE_DL_LIBS})
target_include_directories(lockstep_harness SYSTEM PRIVATE ${ONNX_INCLUDE_DIR})
# The time goes to the engine's references, not to these files.
set_source_files_properties(${sources} TARGET_DIRECTORY lockstep_harness PROPERTIES
  COMPILE_DEFINITIONS "ONNX_ML=1;ONNX_NAMESPACE=onnx" COMPILE_OPTIONS -O1)
