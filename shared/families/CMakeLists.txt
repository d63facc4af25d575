larder_library(families USES larder_checkpoint PRIVATE larder_text)

# A family is added by adding its file: known/NAME.cc defines `Family NAME()`.
file(GLOB known CONFIGURE_DEPENDS known/*.cc)
set(declarations "")
set(calls "")
foreach(source IN LISTS known)
  cmake_path(GET source STEM family)
  string(APPEND declarations "Family ${family}();\n")
  string(APPEND calls "known::${family}(), ")
endforeach()
configure_file(known_families.cc.in known_families.cc @ONLY)
target_sources(larder_families PRIVATE ${known} ${CMAKE_CURRENT_BINARY_DIR}/known_families.cc)
# Each has the same local names.
set_source_files_properties(${known} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# g++ 12 takes a moved variant's other alternatives for uninitialised.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(larder_families PRIVATE -Wno-maybe-uninitialized)
endif()
