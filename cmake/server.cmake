# The front ends, and the program.
find_package(CLI11 REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(server_libraries REQUIRED IMPORTED_TARGET libnghttp2 prometheus-cpp-core zlib)
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
foreach(name server/envoy/rate_limit server/grpc/health)
  add_custom_command(
    OUTPUT "${generated}/${name}.pb.cc" "${generated}/${name}.pb.h"
    COMMAND protobuf::protoc "-I${PROJECT_SOURCE_DIR}/src" "--cpp_out=${generated}" "${name}.proto"
    DEPENDS "src/${name}.proto")
  list(APPEND message_sources "${generated}/${name}.pb.cc")
endforeach()
add_library(penstock_messages STATIC ${message_sources})
target_compile_options(penstock_messages PRIVATE -w)
# Otherwise protobuf writes a line to standard error for each string that is not UTF-8.
target_compile_definitions(penstock_messages PRIVATE NDEBUG)
target_include_directories(penstock_messages SYSTEM PUBLIC "${generated}")
target_link_libraries(penstock_messages PUBLIC protobuf::libprotobuf)

file(GLOB web_files CONFIGURE_DEPENDS web/*.css web/*.html web/*.js)
add_custom_command(
  OUTPUT assets.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/web" "-DCHART=${CHART_JS}" -DOUTPUT=assets.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_assets.cmake"
  DEPENDS ${web_files} "${CHART_JS}" cmake/embed_assets.cmake)
set_source_files_properties(assets.cpp PROPERTIES COMPILE_OPTIONS -w)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/json/*.cpp src/replay/*.cpp src/server/*.cpp)
add_library(penstock_server STATIC ${server_sources} assets.cpp)
target_include_directories(penstock_server PUBLIC src)
target_link_libraries(penstock_server PUBLIC penstock fmt::fmt
                                      PRIVATE Boost::json penstock_messages PkgConfig::server_libraries)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(penstock_cli ${cli_sources})
set_target_properties(penstock_cli PROPERTIES OUTPUT_NAME penstock)
target_link_libraries(penstock_cli PRIVATE penstock_server Boost::json CLI11::CLI11)
install(TARGETS penstock_cli RUNTIME COMPONENT server)
