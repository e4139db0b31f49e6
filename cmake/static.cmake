# The target penstock_static: the same object files as the program, linked with no shared library, and with
# src/static/ in place of what the system would supply. It needs a static archive of each library, and glibc.
find_program(ZIC zic PATH_SUFFIXES sbin)
find_file(TZDATA tzdata.zi PATH_SUFFIXES share/zoneinfo)
add_custom_command(
  OUTPUT zone_files.cpp
  COMMAND "${CMAKE_COMMAND}" "-DZIC=${ZIC}" "-DSOURCE=${TZDATA}" -DOUTPUT=zone_files.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_zones.cmake"
  DEPENDS "$<$<BOOL:${TZDATA}>:${TZDATA}>" cmake/embed_zones.cmake)
set_source_files_properties(zone_files.cpp PROPERTIES COMPILE_OPTIONS -w)

# The log is compiled again, with spdlog and fmt inside it. The linker then leaves out the library's own copy.
add_library(penstock_static_log OBJECT EXCLUDE_FROM_ALL src/base/log.cpp)
target_include_directories(penstock_static_log PRIVATE src)
target_link_libraries(penstock_static_log PRIVATE spdlog::spdlog_header_only)
target_compile_definitions(penstock_static_log PRIVATE FMT_HEADER_ONLY)
set_target_properties(penstock_static_log PROPERTIES EXPORT_COMPILE_COMMANDS OFF POSITION_INDEPENDENT_CODE ON)

file(GLOB static_sources CONFIGURE_DEPENDS src/static/*.cpp)
add_executable(penstock_static EXCLUDE_FROM_ALL ${static_sources} zone_files.cpp
               $<TARGET_OBJECTS:penstock_static_log> $<TARGET_OBJECTS:penstock_commands>)
set_target_properties(penstock_static PROPERTIES OUTPUT_NAME penstock
                                                 RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/static")
target_include_directories(penstock_static PRIVATE src include)

# Our archives are named by file, since their targets would bring the shared libraries along.
pkg_check_modules(archives QUIET absl_time hiredis libnghttp2 libsodium libutf8proc openssl protobuf yaml-cpp zlib)
add_dependencies(penstock_static penstock_server)
target_link_libraries(penstock_static PRIVATE $<TARGET_FILE:penstock_server> $<TARGET_FILE:penstock_messages>
                      $<TARGET_FILE:penstock> -Wl,--start-group -lboost_json ${archives_STATIC_LDFLAGS} -Wl,--end-group)
# scripts/package reads the linker's map, to collect the notices of all that is linked.
target_link_options(penstock_static PRIVATE -static-pie -Wl,--gc-sections
                    "-Wl,-Map=${PROJECT_BINARY_DIR}/bin/static/penstock.map")
