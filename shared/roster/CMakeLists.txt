larder_library(roster OPTIMISE -Og USES larder_families)
