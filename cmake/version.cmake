# cmake -Droot=SOURCES -Dversion=X.Y.Z -Doutput=FILE -P version.cmake
# Writes the version and the commit as a C++ string, and leaves FILE alone if it has them already.
cmake_minimum_required(VERSION 3.25)

set(archived [[$Format:%h$]])  # `git archive` fills this in; see .gitattributes
if(NOT "$ENV{LARDER_COMMIT}" STREQUAL "")
  set(commit "$ENV{LARDER_COMMIT}")
elseif(EXISTS ${root}/.git)  # else Git would find a repository that the sources were unpacked in
  set(git git --no-optional-locks -C ${root})
  execute_process(COMMAND ${git} rev-parse --short HEAD
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND ${git} status --porcelain --untracked-files=no
                  OUTPUT_VARIABLE changes ERROR_QUIET)
  if(NOT "${changes}" STREQUAL "")
    string(APPEND commit -dirty)
  endif()
else()
  set(commit "${archived}")
endif()

if("${commit}" MATCHES "^[0-9a-f]+(-dirty)?$")
  set(text "${version} (commit ${commit})")
else()
  set(text "${version} (unknown commit)")
endif()
file(CONFIGURE OUTPUT ${output} CONTENT "\"@text@\"\n" @ONLY)
