larder_add_folders()

larder_library(gateway OPTIMISE -O1
               USES larder_gateway_anthropic larder_gateway_dashboard larder_gateway_responses
                    larder_gateway_embeddings larder_gateway_ollama larder_gateway_score
                    larder_roster larder_swap
               APART service.cc)
larder_program(larder-gateway larder_gateway)
