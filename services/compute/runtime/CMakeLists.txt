larder_library(compute_runtime USES larder_store larder_swap PRIVATE PkgConfig::hwloc)
