larder_library(tls OPTIMISE -Og USES larder_base PRIVATE PkgConfig::ssl PkgConfig::crypto)
