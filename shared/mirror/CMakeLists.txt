larder_library(mirror USES larder_families)
