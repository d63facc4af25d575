larder_library(cli_terminal USES larder_base PRIVATE PkgConfig::edit PkgConfig::utf8proc)
