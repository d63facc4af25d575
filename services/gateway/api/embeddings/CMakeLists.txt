larder_library(gateway_embeddings OPTIMISE -O1 USES larder_gateway_ollama)
