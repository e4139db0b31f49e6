# The unit tests replay the inputs here. scripts/fuzz looks for new ones.
add_library(fuzz_targets STATIC admin.cpp files.cpp policy_tests.cpp targets.cpp wire.cpp)
target_include_directories(fuzz_targets PUBLIC .)
target_compile_options(fuzz_targets PRIVATE -Wno-missing-field-initializers)
target_link_libraries(fuzz_targets PUBLIC penstock_server Boost::json)

add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets -fsanitize=fuzzer)
