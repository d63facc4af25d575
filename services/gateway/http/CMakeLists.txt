larder_library(gateway_http OPTIMISE -O1 USES larder_base PRIVATE Boost::headers)
