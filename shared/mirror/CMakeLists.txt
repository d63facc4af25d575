larder_library(mirror COLD USES larder_families)
