larder_library(gateway_dashboard OPTIMISE -Og USES larder_gateway_http)
larder_embed(larder_gateway_dashboard page)
include(libraries.cmake)
