option(LARDER_UNITY "Compile each folder as one unit, which makes a whole build much quicker" ON)

# A folder's sources share most of their headers and templates. They are never split into batches,
# so that whether two of their local names clash does not depend on how many files there are.
function(larder_unity target)
  if(LARDER_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # The unit names its sources by their full paths, which would keep clones from sharing objects.
    # g++ takes an included source for a header, in which a local type would be a mistake.
    target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
                                             $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# larder_precompile(NAME headers...): the target NAME, whose precompiled header has these and the
# headers that nearly every unit parses. None is the project's, so no edit rebuilds it. A build
# without LARDER_UNITY has none, so that a missing include shows.
function(larder_precompile name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_BINARY_DIR}/empty.cc)
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/empty.cc CONTENT "")
  target_link_libraries(${name} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
  if(LARDER_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_precompile_headers(${name} PRIVATE
      <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <filesystem> <fstream>
      <functional> <map> <memory> <mutex> <optional> <random> <ranges> <set> <span> <string>
      <thread> <unordered_map> <variant> <vector> <fmt/format.h> <nlohmann/json.hpp> ${ARGN})
  endif()
endfunction()

# g++ takes the header only if both targets are optimised, at any level, or neither is.
function(larder_use_precompiled target name)
  if(TARGET ${name} AND LARDER_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
    target_precompile_headers(${target} REUSE_FROM ${name})
    target_compile_options(${target} PRIVATE -Wno-error=invalid-pch)  # it costs only time
  endif()
endfunction()

# larder_library(NAME [OPTIMISE flag] [USES public...] [PRIVATE private...] [APART sources...])
# Every source in the calling folder, but main.cc, as the library larder_NAME. Those that
# are APART stay objects of their own, so that a test can link without them or with a stand-in.
# OPTIMISE replaces -O2, to compile sooner: -O1 for code with no hot loop, -Og for code that waits.
function(larder_library name)
  cmake_parse_arguments(arg "" "OPTIMISE" "USES;PRIVATE;APART" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc *.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(larder_${name} STATIC ${sources})
  set_target_properties(larder_${name} PROPERTIES LINKER_LANGUAGE CXX)
  larder_unity(larder_${name})
  larder_use_precompiled(larder_${name} larder_headers)
  if(arg_OPTIMISE)
    target_compile_options(larder_${name} PRIVATE $<$<CONFIG:Release>:${arg_OPTIMISE}>)
  endif()
  if(arg_APART)
    set_source_files_properties(${arg_APART} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  target_include_directories(larder_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(larder_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
endfunction()

# The calling folder's main.cc, over its library.
function(larder_program name library)
  add_executable(${name} main.cc)
  target_link_libraries(${name} PRIVATE ${library})
  larder_use_precompiled(${name} larder_headers)
endfunction()

# Gives a library <FOLDER.inc>: for each file in the folder, a pair of literals, {"/NAME", "CONTENT"}.
function(larder_embed library folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME name)
    file(READ ${file} content)
    string(APPEND entries "{\"/${name}\", R\"larder(${content})larder\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${folder}.inc CONTENT "@entries@" @ONLY)
  target_include_directories(${library} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Gives a target <messages.pb.h> and its code, from a file named messages.proto.
function(larder_messages target proto)
  cmake_path(GET proto PARENT_PATH folder)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${output})
  add_custom_command(OUTPUT ${output}/messages.pb.cc ${output}/messages.pb.h
    COMMAND ${PROTOC} --proto_path=${folder} --cpp_out=${output} ${proto}
    DEPENDS ${proto} VERBATIM)
  target_sources(${target} PRIVATE ${output}/messages.pb.cc ${output}/messages.pb.h)
  set_source_files_properties(${output}/messages.pb.cc
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -w)
  target_include_directories(${target} SYSTEM PRIVATE ${output})
  target_link_libraries(${target} PRIVATE Boost::headers PkgConfig::protobuf)
endfunction()

# larder_test(NAME libraries...): every source in the calling folder as the program NAME_test.
function(larder_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  larder_unity(${name}_test)
  # Optimising GoogleTest's macros costs far more than it saves.
  target_compile_options(${name}_test PRIVATE -O0)
  larder_use_precompiled(${name}_test larder_test_headers)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES TIMEOUT 300)
endfunction()

# Adds each folder below the calling one that has a CMakeLists.txt.
function(larder_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
