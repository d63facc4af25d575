larder_library(gateway_anthropic OPTIMISE -O1 USES larder_gateway_api)
