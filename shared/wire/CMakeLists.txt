larder_library(wire OPTIMISE -O1 USES larder_base PkgConfig::zmq APART codec.cc socket.cc)
larder_messages(larder_wire ${CMAKE_CURRENT_SOURCE_DIR}/messages.proto)
