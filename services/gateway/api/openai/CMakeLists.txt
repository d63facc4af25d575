larder_library(gateway_openai OPTIMISE -O1 USES larder_gateway_api)
