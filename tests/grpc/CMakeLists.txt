pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

add_custom_command(
  OUTPUT envoy.pb.cc envoy.pb.h envoy.grpc.pb.cc envoy.grpc.pb.h
  COMMAND protobuf::protoc "-I${CMAKE_CURRENT_SOURCE_DIR}" "-I${Protobuf_INCLUDE_DIR}" --cpp_out=. --grpc_out=.
          "--plugin=protoc-gen-grpc=${GRPC_PLUGIN}" envoy.proto
  DEPENDS envoy.proto)
add_custom_target(grpc_peer_headers DEPENDS envoy.pb.h envoy.grpc.pb.h)
set_source_files_properties(envoy.pb.cc envoy.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -w)

add_executable(grpc_peer peer.cpp envoy.pb.cc envoy.grpc.pb.cc)
target_include_directories(grpc_peer SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(grpc_peer PRIVATE PkgConfig::grpc protobuf::libprotobuf)
