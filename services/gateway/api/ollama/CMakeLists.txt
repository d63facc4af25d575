larder_library(gateway_ollama OPTIMISE -O1 USES larder_gateway_openai larder_roster)
