larder_library(swap OPTIMISE -Og USES larder_base)
