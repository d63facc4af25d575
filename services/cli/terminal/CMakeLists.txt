larder_library(cli_terminal COLD USES larder_base PRIVATE PkgConfig::edit PkgConfig::utf8proc)
