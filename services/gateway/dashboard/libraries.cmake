# Writes <libraries.inc>, which has the page's JavaScript libraries and fonts as the distribution
# installed them, each as {"/lib/PATH", "BYTES"sv}, and installs their licences.

set(LARDER_JAVASCRIPT /usr/share/javascript CACHE PATH "Holds marked, highlight.js and katex")

file(GLOB fonts RELATIVE ${LARDER_JAVASCRIPT} ${LARDER_JAVASCRIPT}/katex/fonts/*.woff2)
set(libraries "")
set(digests "")
foreach(name IN ITEMS marked/marked.min.js highlight.js/highlight.min.js katex/katex.min.js
                      katex/katex.min.css ${fonts})
  if(NOT EXISTS ${LARDER_JAVASCRIPT}/${name})
    message(WARNING "There is no ${LARDER_JAVASCRIPT}/${name}, so the chat page will show plain "
                    "text. Install libjs-marked, libjs-highlight.js and libjs-katex.")
    set(libraries "")
    set(digests "")
    break()
  endif()
  file(SHA1 ${LARDER_JAVASCRIPT}/${name} digest)
  list(APPEND libraries ${name})
  list(APPEND digests ${digest})
endforeach()

# Escaping takes a second or two. It goes by content, since a package's files keep their old dates.
set(output ${CMAKE_CURRENT_BINARY_DIR}/libraries.inc)
set(heading "// ${digests}\n")
set(written "")
if(EXISTS ${output})
  string(LENGTH "${heading}" length)
  file(READ ${output} written LIMIT ${length})
endif()
if(NOT written STREQUAL heading)
  set(entries "")
  foreach(name IN LISTS libraries)
    file(READ ${LARDER_JAVASCRIPT}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND entries "{\"/lib/${name}\", \"${escaped}\"sv},\n")
  endforeach()
  file(WRITE ${output} "${heading}${entries}")
endif()

foreach(package IN ITEMS libjs-marked libjs-highlight.js libjs-katex)  # the last covers its fonts
  install(FILES ${LARDER_JAVASCRIPT}/../doc/${package}/copyright OPTIONAL
          DESTINATION share/doc/larder/licences RENAME ${package})
endforeach()
