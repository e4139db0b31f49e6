find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${test_sources})
target_compile_options(unit_tests PRIVATE -O0 -Wno-missing-field-initializers)
target_compile_definitions(unit_tests PRIVATE "PROJECT_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
target_link_libraries(unit_tests PRIVATE penstock_server GTest::gmock GTest::gtest_main)
gtest_discover_tests(unit_tests DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
