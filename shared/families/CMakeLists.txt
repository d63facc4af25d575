larder_library(families OPTIMISE -O1 USES larder_checkpoint PRIVATE larder_text)

# A family or a tower is added by adding its file: FOLDER/NAME.cc defines `TYPE FOLDER::NAME::FUNCTION()`.
macro(collect folder type function)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    string(APPEND ${folder}_declarations "namespace ${name} { ${type} ${function}(); }\n")
    string(APPEND ${folder}_calls "${folder}::${name}::${function}(), ")
  endforeach()
  target_sources(larder_families PRIVATE ${sources})
endmacro()
collect(known Family family)
collect(towers TowerKind kind)
configure_file(known_families.cc.in known_families.cc @ONLY)
target_sources(larder_families PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/known_families.cc)

# g++ 12 takes a moved variant's other alternatives for uninitialised.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(larder_families PRIVATE -Wno-maybe-uninitialized)
endif()
