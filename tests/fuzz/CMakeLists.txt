add_executable(fuzz_parsers files.cc main.cc media.cc messages.cc)
set_target_properties(fuzz_parsers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
target_link_libraries(fuzz_parsers PRIVATE larder_compute_grammar larder_gateway_chat larder_gateway_grammar
                                   larder_gateway_media larder_mirror larder_store larder_text)
if(LARDER_SANITIZE MATCHES fuzzer)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
  # They parse nothing, and would take longer to compile than all the rest.
  target_compile_options(larder_kernels PRIVATE -O0 -fno-sanitize=all)
else()
  target_compile_options(fuzz_parsers PRIVATE -O0)
  target_compile_definitions(fuzz_parsers PRIVATE LARDER_FUZZ_REPLAYS)
endif()
