larder_library(cli_http COLD USES larder_cli_terminal PRIVATE PkgConfig::curl)
