larder_library(mirror OPTIMISE -O1 USES larder_families)
