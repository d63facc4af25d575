#include "services/gateway/media/decoder.h"
#include "services/gateway/service.h"

int main(int argc, char** argv) {
  larder::gateway::media::become_decoder_if_asked(argc, argv);
  return larder::swap::run_service("gateway", argc, argv, larder::gateway::serve);
}
