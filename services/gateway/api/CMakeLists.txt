larder_library(gateway_api OPTIMISE -O1 USES larder_gateway_generation larder_gateway_grammar
               PRIVATE PkgConfig::crypto)

larder_add_folders()
