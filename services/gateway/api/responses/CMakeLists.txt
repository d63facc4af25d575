larder_library(gateway_responses OPTIMISE -O1 USES larder_gateway_openai)
