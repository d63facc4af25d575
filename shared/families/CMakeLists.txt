larder_library(families OPTIMISE -O1 USES larder_checkpoint PRIVATE larder_text)

# A family is added by adding its file: known/NAME.cc defines `Family known::NAME::family()`.
file(GLOB known CONFIGURE_DEPENDS known/*.cc)
set(declarations "")
set(calls "")
foreach(source IN LISTS known)
  cmake_path(GET source STEM family)
  string(APPEND declarations "namespace ${family} { Family family(); }\n")
  string(APPEND calls "known::${family}::family(), ")
endforeach()
configure_file(known_families.cc.in known_families.cc @ONLY)
target_sources(larder_families PRIVATE ${known} ${CMAKE_CURRENT_BINARY_DIR}/known_families.cc)

# g++ 12 takes a moved variant's other alternatives for uninitialised.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(larder_families PRIVATE -Wno-maybe-uninitialized)
endif()
