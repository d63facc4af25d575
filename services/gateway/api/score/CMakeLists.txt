larder_library(gateway_score OPTIMISE -O1 USES larder_gateway_openai)
