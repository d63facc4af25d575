larder_library(cli_mirroring OPTIMISE -O1 USES larder_cli_terminal larder_mirror larder_store)
