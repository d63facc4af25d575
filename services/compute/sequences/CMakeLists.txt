larder_library(compute_sequences USES larder_store Boost::headers)
