# The ops and their definitions. -O3 vectorises their loops over a row, which changes no bit.
file(GLOB sources CONFIGURE_DEPENDS *.cc ../reference/ops/*.cc)
add_library(larder_ops STATIC ${sources})
target_link_libraries(larder_ops PUBLIC larder_kernels)
target_compile_options(larder_ops PRIVATE -O3)
if(COMMAND larder_unity)
  larder_unity(larder_ops)
endif()
