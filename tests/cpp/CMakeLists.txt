find_package(GTest REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(difftree_tests ${sources})
target_include_directories(difftree_tests PRIVATE .)
# The tests' own code is not worth the time to optimise.
target_compile_options(difftree_tests PRIVATE -O0)
target_link_libraries(difftree_tests PRIVATE difftree difftree_internal GTest::gtest_main)
precompile_headers(difftree_tests <gtest/gtest.h>)
# Two halves, so that ctest --parallel can use two cores.
foreach(shard 0 1)
  add_test(NAME difftree_tests_${shard} COMMAND difftree_tests --gtest_brief=1)
  set_tests_properties(difftree_tests_${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
endforeach()
if(DIFFTREE_BUILD_CLI)
  add_test(NAME command_line
           COMMAND bash ${PROJECT_SOURCE_DIR}/tests/cli/run_commands.sh $<TARGET_FILE:difftree_cli>
                   ${PROJECT_SOURCE_DIR}/examples/reactor.csv)
endif()
