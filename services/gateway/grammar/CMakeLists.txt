larder_library(gateway_grammar OPTIMISE -O1 USES larder_gateway_chat larder_wire
               PRIVATE larder_text PkgConfig::utf8proc)
