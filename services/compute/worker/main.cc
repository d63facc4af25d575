#include "services/compute/worker/service.h"
#include "shared/base/service.h"

int main(int argc, char** argv) {
  return larder::base::run_service("worker", argc, argv, larder::compute::serve_share);
}
