larder_library(compute_swap OPTIMISE -Og USES larder_store)
