#include "services/loader/service.h"

int main(int argc, char** argv) {
  return larder::swap::run_service("loader", argc, argv, larder::loader::serve);
}
