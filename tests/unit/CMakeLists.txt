file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${test_sources})
target_compile_options(unit_tests PRIVATE -O0 -Wno-missing-field-initializers)
# Only one file gets the checkout's path, so that the compiler cache serves the others in any folder.
set_source_files_properties(project_folder.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS "PROJECT_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
penstock_precompile(unit_tests <filesystem> <gmock/gmock.h>)
target_link_libraries(unit_tests PRIVATE fuzz_targets GTest::gmock GTest::gtest_main)
gtest_discover_tests(unit_tests DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

# The cases that use Redis run once more, with the scripts on Lua 5.4.
add_test(NAME ScriptsOnLua54 COMMAND unit_tests --gtest_brief=1 "--gtest_filter=*redis*:Redis.*:Refund.*")
set_tests_properties(ScriptsOnLua54 PROPERTIES TIMEOUT 900 COST 1000
                     ENVIRONMENT "PENSTOCK_TEST_REDIS=${PROJECT_SOURCE_DIR}/tests/lua54/server")
