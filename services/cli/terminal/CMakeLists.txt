larder_library(cli_terminal OPTIMISE -Og USES larder_base PRIVATE PkgConfig::edit PkgConfig::utf8proc)
