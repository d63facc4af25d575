#include "services/gateway/service.h"

int main(int argc, char** argv) {
  return larder::swap::run_service("gateway", argc, argv, larder::gateway::serve);
}
