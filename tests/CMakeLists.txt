find_package(GTest REQUIRED)
include(GoogleTest)

larder_precompile(larder_test_headers <gmock/gmock.h> <gtest/gtest.h>)
target_compile_options(larder_test_headers PRIVATE -O0)
target_link_libraries(larder_test_headers PRIVATE GTest::gmock)

# kernels/ adds its own tests, since it also configures alone.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "/kernels/CMakeLists.txt$")
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
