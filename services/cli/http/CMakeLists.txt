larder_library(cli_http OPTIMISE -Og USES larder_cli_terminal PRIVATE PkgConfig::curl)
