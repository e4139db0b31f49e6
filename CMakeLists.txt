cmake_minimum_required(VERSION 3.22)
file(STRINGS src/base/version.hpp version_line REGEX " version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" penstock_version "${version_line}")
project(penstock VERSION ${penstock_version} LANGUAGES CXX)

option(PENSTOCK_TESTS "Build the unit tests" OFF)
option(PENSTOCK_WERROR "Treat warnings as errors" OFF)
set(PENSTOCK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -fstack-protector-strong)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these falsely from within std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(PENSTOCK_WERROR)
  add_compile_options(-Werror)
endif()
if(PENSTOCK_SANITIZE)
  add_compile_options(-fsanitize=${PENSTOCK_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${PENSTOCK_SANITIZE})
endif()

find_package(Boost 1.81 REQUIRED COMPONENTS json)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_library(CCTZ cctz REQUIRED)
pkg_check_modules(c_libraries REQUIRED IMPORTED_TARGET hiredis libsodium libutf8proc)

file(GLOB lua_scripts CONFIGURE_DEPENDS src/store/redis/*.lua)
add_custom_command(
  OUTPUT scripts.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/src/store/redis" -DOUTPUT=scripts.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_scripts.cmake"
  DEPENDS ${lua_scripts} cmake/embed_scripts.cmake)

# The library: all that penstock::Limiter needs.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
     src/algorithms/*.cpp src/base/*.cpp src/config/*.cpp src/engine/*.cpp src/net/*.cpp src/policy/*.cpp
     src/store/*.cpp)
add_library(penstock STATIC ${library_sources} scripts.cpp)
add_library(penstock::penstock ALIAS penstock)
target_compile_features(penstock PUBLIC cxx_std_20)
target_include_directories(penstock PUBLIC include PRIVATE src)
target_link_libraries(penstock PRIVATE Boost::json fmt::fmt OpenSSL::SSL spdlog::spdlog Threads::Threads
                                       yaml-cpp "${CCTZ}" PkgConfig::c_libraries)

# The front ends.
find_package(Protobuf REQUIRED)
pkg_check_modules(server_libraries REQUIRED IMPORTED_TARGET libnghttp2 prometheus-cpp-core zlib)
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
target_include_directories(penstock_messages SYSTEM PUBLIC "${generated}")
target_link_libraries(penstock_messages PUBLIC protobuf::libprotobuf)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/json/*.cpp src/replay/*.cpp src/server/*.cpp)
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)
file(GLOB web_files CONFIGURE_DEPENDS web/*.css web/*.html web/*.js)
add_custom_command(
  OUTPUT assets.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/web" "-DCHART=${CHART_JS}" -DOUTPUT=assets.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_assets.cmake"
  DEPENDS ${web_files} "${CHART_JS}" cmake/embed_assets.cmake)
set_source_files_properties(assets.cpp PROPERTIES COMPILE_OPTIONS -w)
add_library(penstock_server STATIC ${server_sources} assets.cpp)
target_include_directories(penstock_server PUBLIC src)
target_link_libraries(penstock_server PUBLIC penstock fmt::fmt PRIVATE Boost::json penstock_messages PkgConfig::server_libraries)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(penstock_cli ${cli_sources})
set_target_properties(penstock_cli PROPERTIES OUTPUT_NAME penstock)
target_link_libraries(penstock_cli PRIVATE penstock_server Boost::json CLI11::CLI11)

if(PENSTOCK_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  add_subdirectory(bench/library_load)
  add_subdirectory(tests/grpc)
  add_subdirectory(tests/unit)
  if(NOT PENSTOCK_SANITIZE)
    add_subdirectory(tests/allocations)
  endif()
endif()
