larder_library(compute_runtime USES larder_compute_gpu larder_store PRIVATE PkgConfig::hwloc)
