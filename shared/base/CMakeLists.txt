larder_library(base
  USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog yaml-cpp CLI11::CLI11 PkgConfig::crypto PkgConfig::xxhash PkgConfig::systemd)
