larder_library(cli_launching OPTIMISE -Og USES larder_base)
