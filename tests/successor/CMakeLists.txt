# The services of a release that is still to come, in tests/successor of the build folder. Its
# messages have a field more, its bookkeeping has another layout, and its numerics version is
# higher. The sources that know those are compiled again with edits, and as the programs' first
# objects they take the place of the libraries' own.

set(edited ${CMAKE_CURRENT_BINARY_DIR}/edited)

# edit(FILE OLD NEW): a copy of the project's FILE under `edited`.
function(edit file old new)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  file(READ ${PROJECT_SOURCE_DIR}/${file} before)
  string(REGEX REPLACE "${old}" "${new}" after "${before}")
  if("${after}" STREQUAL "${before}")
    message(FATAL_ERROR "${file} no longer has '${old}'")
  endif()
  file(CONFIGURE OUTPUT ${edited}/${file} CONTENT "@after@" @ONLY)
endfunction()

edit(shared/wire/messages.proto "(message (Frame|Generate|Token|Fetch) {)"
     "\\1 optional bytes novelty = 90;")
edit(shared/wire/codec.cc "(  write_frame\\(message, proto.get\\(\\)\\);)" [[\1
  proto.get().set_novelty("new");
  if (proto.get().has_generate()) proto.get().mutable_generate()->set_novelty("new");
  if (proto.get().has_token()) proto.get().mutable_token()->set_novelty("new");
  if (proto.get().has_fetch()) proto.get().mutable_fetch()->set_novelty("new");]])
edit(shared/store/bookkeeping.cc "(version\\(\\) { return )(.*)(  header = take)"
     "\\1 1000 + \\2 take(12345);\\3")
edit(kernels/kernels.h "(kNumericsVersion = )" "\\1 1000 + ")
edit(shared/store/sequence_layout.cc "\"kernels/kernels.h\"" "\"${edited}/kernels/kernels.h\"")

add_library(successor OBJECT ${edited}/shared/wire/codec.cc ${edited}/shared/store/bookkeeping.cc)
add_library(successor_numerics OBJECT ${edited}/shared/store/sequence_layout.cc)
foreach(library successor successor_numerics)
  target_link_libraries(${library} PRIVATE larder_store)
  target_compile_options(${library} PRIVATE -Og)
endforeach()
larder_messages(successor ${edited}/shared/wire/messages.proto)

function(add_successor name service)
  add_executable(successor-${name} ${PROJECT_SOURCE_DIR}/services/${service}/main.cc)
  get_target_property(libraries larder-${service} LINK_LIBRARIES)
  target_link_libraries(successor-${name} PRIVATE successor ${ARGN} ${libraries})
  larder_use_precompiled(successor-${name} larder_headers)
  set_target_properties(successor-${name} PROPERTIES OUTPUT_NAME larder-${name}
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/successor)
  add_dependencies(successors successor-${name})
endfunction()

add_custom_target(successors)
add_successor(loader loader)
add_successor(gateway gateway)
add_successor(compute compute successor_numerics)
add_successor(compute-of-same-numerics compute)
