larder_library(text USES larder_checkpoint
               PRIVATE PkgConfig::crypto PkgConfig::onig PkgConfig::utf8proc)
