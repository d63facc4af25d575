#include "services/compute/worker/service.h"

int main(int argc, char** argv) {
  return larder::swap::run_service("worker", argc, argv, larder::compute::serve_share);
}
