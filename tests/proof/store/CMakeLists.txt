if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR LARDER_SANITIZE MATCHES thread)
  message(STATUS "Leaving out the store's simulation, which needs g++ and no TSan")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(simulation OBJECT ${sources})
target_link_libraries(simulation PUBLIC larder_loader larder_test_support GTest::gmock)
target_compile_options(simulation PRIVATE -O1)
set_source_files_properties(simulation_test.cc PROPERTIES COMPILE_OPTIONS -O0)

# The protocol's own sources, compiled so that each atomic operation is a call into machine.cc. As
# the program's first objects, they also supply the inline functions of Directory and RoutingRing.
add_executable(simulation_test ${PROJECT_SOURCE_DIR}/shared/store/client.cc
                               ${PROJECT_SOURCE_DIR}/shared/store/loan.cc
                               ${PROJECT_SOURCE_DIR}/shared/store/weight_store.cc
                               ${PROJECT_SOURCE_DIR}/services/loader/expert_cache.cc
                               ${PROJECT_SOURCE_DIR}/services/loader/late_checks.cc
                               ${PROJECT_SOURCE_DIR}/services/loader/lender.cc
                               ${PROJECT_SOURCE_DIR}/services/loader/repacker.cc
                               ${PROJECT_SOURCE_DIR}/services/loader/resizing.cc)
target_compile_options(simulation_test PRIVATE -O1 -fno-inline-atomics)
target_link_libraries(simulation_test PRIVATE simulation local_segment GTest::gtest_main)
# As unity sources they stay out of the sight of clang-tidy, which does not know that option.
set_target_properties(simulation_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 1
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
gtest_discover_tests(simulation_test TEST_PREFIX proof. DISCOVERY_MODE PRE_TEST
                     PROPERTIES TIMEOUT 300)
