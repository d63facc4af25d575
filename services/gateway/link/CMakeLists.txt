larder_library(gateway_link OPTIMISE -O1 USES larder_gateway_http larder_wire)
