larder_library(checkpoint OPTIMISE -O1 USES larder_base larder_kernels)
