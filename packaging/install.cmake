# Installs the man page, and the files that name the prefix. It runs at install time, with
# `staging` and the built `program` set.

# A folder of its own, since two installations from one build may run at once.
string(RANDOM suffix)
set(staging ${staging}-${suffix})

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE)
string(REGEX REPLACE "/$" "" CMAKE_INSTALL_PREFIX "${CMAKE_INSTALL_PREFIX}")
set(bin ${CMAKE_INSTALL_PREFIX}/bin)
set(share ${CMAKE_INSTALL_PREFIX}/share/larder)
set(doc ${CMAKE_INSTALL_PREFIX}/share/doc/larder)
# The two prefixes in which systemd looks for units.
if(CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?$")
  set(etc /etc/larder)
else()
  set(etc ${CMAKE_INSTALL_PREFIX}/etc/larder)
endif()

# Fills in the source's @variables@, and installs it under the given path.
function(install_configured source path)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME file)
  configure_file(${source} ${staging}/${file} @ONLY)
  file(STRINGS ${source} first_line LIMIT_COUNT 1)
  set(type FILE)
  if(first_line MATCHES "^#!")
    set(type PROGRAM)
  endif()
  file(INSTALL ${staging}/${file} DESTINATION ${folder} TYPE ${type})
  set_property(GLOBAL APPEND PROPERTY configured_files ${path})
endfunction()

set(from ${CMAKE_CURRENT_LIST_DIR}/completions)
set(to ${CMAKE_INSTALL_PREFIX}/share)
install_configured(${from}/candidates ${share}/candidates)
install_configured(${from}/larder.bash ${to}/bash-completion/completions/larder)
install_configured(${from}/larder.fish ${to}/fish/vendor_completions.d/larder.fish)
if(CMAKE_INSTALL_PREFIX STREQUAL /usr AND EXISTS /etc/debian_version)
  install_configured(${from}/larder.zsh ${to}/zsh/vendor-completions/_larder)
else()
  install_configured(${from}/larder.zsh ${to}/zsh/site-functions/_larder)
endif()

execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/manual ${program} COMMAND gzip -9n
                OUTPUT_FILE ${staging}/larder.1.gz COMMAND_ERROR_IS_FATAL ANY)
file(INSTALL ${staging}/larder.1.gz DESTINATION ${to}/man/man1
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)

include(${CMAKE_CURRENT_LIST_DIR}/../systemd/install.cmake)
file(REMOVE_RECURSE ${staging})  # root's, after `sudo cmake --install`

# file(INSTALL) inside a function does not reach install_manifest.txt.
get_property(configured_files GLOBAL PROPERTY configured_files)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${configured_files})
