larder_library(wire USES larder_base PkgConfig::zmq APART socket.cc)
