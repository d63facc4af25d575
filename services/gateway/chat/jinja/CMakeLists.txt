larder_library(gateway_jinja OPTIMISE -O1 USES larder_base PRIVATE PkgConfig::utf8proc)
