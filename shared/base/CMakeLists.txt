larder_library(base OPTIMISE -O1
  USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog yaml-cpp CLI11::CLI11 PkgConfig::crypto PkgConfig::xxhash PkgConfig::systemd)

# It runs with every build, since a commit changes no source file.
add_custom_target(larder_version
  COMMAND ${CMAKE_COMMAND} -Droot=${PROJECT_SOURCE_DIR} -Dversion=${PROJECT_VERSION}
          -Doutput=${CMAKE_CURRENT_BINARY_DIR}/version.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/version.cmake
  BYPRODUCTS version.inc
  COMMENT "Checking the commit"
  VERBATIM)
add_dependencies(larder_base larder_version)

set(switching ${PROJECT_SOURCE_DIR}/docs/switching.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${switching})
file(READ ${switching} page)
file(CONFIGURE OUTPUT switching.inc CONTENT "R\"larder(@page@)larder\"\n" @ONLY)

set_source_files_properties(switching.cc version.cc
                            PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_cxx_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h LARDER_HAS_XXH_DISPATCH)
target_compile_definitions(larder_base PRIVATE LARDER_HAS_XXH_DISPATCH=$<BOOL:${LARDER_HAS_XXH_DISPATCH}>)
