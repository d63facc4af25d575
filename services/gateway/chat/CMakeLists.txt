add_subdirectory(jinja)

# The built-in templates become string literals.
file(GLOB templates CONFIGURE_DEPENDS templates/*.jinja)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates})
set(entries "")
foreach(template IN LISTS templates)
  file(READ ${template} content)
  string(APPEND entries "R\"larder(${content})larder\",\n")
endforeach()
file(CONFIGURE OUTPUT templates.inc CONTENT "@entries@" @ONLY)

larder_library(gateway_chat USES larder_base larder_checkpoint
               PRIVATE larder_gateway_jinja larder_text)
target_include_directories(larder_gateway_chat SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
