larder_library(cli_launching COLD USES larder_base)
