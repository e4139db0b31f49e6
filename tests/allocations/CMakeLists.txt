# A program of its own, since it replaces operator new, which the sanitizers need for themselves.
add_executable(allocation_tests allocation_test.cpp)
target_compile_options(allocation_tests PRIVATE -O0 -Wno-missing-field-initializers)
target_link_libraries(allocation_tests PRIVATE penstock_server GTest::gtest_main)
gtest_discover_tests(allocation_tests PROPERTIES TIMEOUT 300)
