#include "services/compute/service.h"

int main(int argc, char** argv) {
  return larder::swap::run_service("compute", argc, argv, larder::compute::serve);
}
