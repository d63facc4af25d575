larder_library(cli_hub OPTIMISE -Og USES larder_checkpoint larder_cli_http
               PRIVATE larder_families larder_store larder_text PkgConfig::crypto)
