larder_library(cli_launching USES larder_base)
