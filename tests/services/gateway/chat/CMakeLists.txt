larder_test(gateway_chat larder_gateway_chat larder_gateway_jinja larder_gateway_grammar
            larder_compute_grammar)

add_executable(render_template driver/main.cc)
set_target_properties(render_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
target_compile_options(render_template PRIVATE -O0)
target_link_libraries(render_template PRIVATE larder_gateway_chat)
