# The front ends, and the program.
find_package(CLI11 REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(server_libraries REQUIRED IMPORTED_TARGET libnghttp2 zlib)

find_file(CHART_JS NAMES chart.min.js PATHS "${PROJECT_SOURCE_DIR}/node_modules/chart.js/dist"
          PATH_SUFFIXES share/javascript/chart.js DOC "Chart.js 3, which the dashboard and the HTML report embed")
if(NOT CHART_JS)
  message(FATAL_ERROR "Chart.js 3 is missing. Install libjs-chart.js, or run `npm ci` in ${PROJECT_SOURCE_DIR}, "
                      "or pass -DCHART_JS=/path/to/chart.min.js.")
endif()
if(NOT TARGET protobuf::protoc)
  message(FATAL_ERROR "protoc is missing. Install protobuf's compiler.")
endif()

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
foreach(name frontends/envoy/rate_limit frontends/envoy/grpc/health)
  add_custom_command(
    OUTPUT "${generated}/${name}.pb.cc" "${generated}/${name}.pb.h"
    COMMAND protobuf::protoc "-I${PROJECT_SOURCE_DIR}/src" "-I${Protobuf_INCLUDE_DIR}" "--cpp_out=${generated}"
            "${name}.proto"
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

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS
     src/frontends/*.cpp src/identity/*.cpp src/net/http/*.cpp src/policy_tests/*.cpp src/replay/*.cpp
     src/server/*.cpp)
list(FILTER server_sources EXCLUDE REGEX "/src/frontends/library/")
add_library(penstock_server STATIC ${server_sources} assets.cpp)
target_include_directories(penstock_server PUBLIC src)
target_link_libraries(penstock_server PUBLIC penstock fmt::fmt
                                      PRIVATE Boost::json penstock_messages PkgConfig::server_libraries)
penstock_precompile(penstock_server <boost/json/value.hpp>)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_library(penstock_commands OBJECT ${cli_sources})
target_link_libraries(penstock_commands PUBLIC penstock_server PRIVATE Boost::json CLI11::CLI11)
penstock_precompile(penstock_commands <boost/json/value.hpp>)

add_executable(penstock_cli)
set_target_properties(penstock_cli PROPERTIES OUTPUT_NAME penstock)
target_link_libraries(penstock_cli PRIVATE penstock_commands)
install(TARGETS penstock_cli RUNTIME COMPONENT server)
