larder_library(gateway_http OPTIMISE -O1 USES larder_base larder_tls
                            PRIVATE Boost::headers PkgConfig::ssl PkgConfig::crypto)
