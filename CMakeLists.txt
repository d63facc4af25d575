cmake_minimum_required(VERSION 3.25)
project(larder VERSION 0.1.0 LANGUAGES CXX)

option(LARDER_TESTS "Build the tests and the kernel benchmark" OFF)
option(LARDER_GPU_ONLY "Build only the kernels, the GPU tier and their tests, which need no library" OFF)

include(cmake/options.cmake)
include(cmake/targets.cmake)
enable_testing()

if(LARDER_GPU_ONLY)
  set(LARDER_TESTS ON)
  find_package(Threads REQUIRED)
  add_subdirectory(kernels)
  add_subdirectory(services/compute/gpu)
  add_subdirectory(tests/services/compute/gpu)
  return()
endif()

include(cmake/dependencies.cmake)
larder_precompile(larder_headers)

add_subdirectory(kernels)
add_subdirectory(shared)
add_subdirectory(services)
add_subdirectory(packaging)

if(LARDER_TESTS)
  add_subdirectory(tests)
endif()
