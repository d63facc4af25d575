larder_test(gateway_media larder_gateway_media)
string(COMPARE NOTEQUAL "${LARDER_SANITIZE}" "" is_sanitized)
target_compile_definitions(gateway_media_test PRIVATE LARDER_SANITIZED=${is_sanitized})

add_executable(media_driver driver/main.cc)
set_target_properties(media_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
target_compile_options(media_driver PRIVATE -O0)
target_link_libraries(media_driver PRIVATE larder_gateway_media)
