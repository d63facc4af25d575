larder_test(gateway_media larder_gateway_media)
target_compile_definitions(gateway_media_test PRIVATE LARDER_SANITIZED=$<BOOL:${LARDER_SANITIZE}>)

add_executable(media_driver driver/main.cc)
set_target_properties(media_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
target_compile_options(media_driver PRIVATE -O0)
target_link_libraries(media_driver PRIVATE larder_gateway_media)
