larder_library(compute_swap COLD USES larder_store)
