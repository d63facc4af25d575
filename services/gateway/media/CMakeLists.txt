larder_library(gateway_media USES larder_base)
