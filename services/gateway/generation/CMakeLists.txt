larder_library(gateway_generation OPTIMISE -O1
               USES larder_gateway_chat larder_gateway_link larder_gateway_media larder_text
               PRIVATE larder_families)
