#include "shared/store/read_failure.h"

#include "shared/base/error.h"
#include "shared/base/host.h"

namespace larder::store {
namespace {

std::string cause_of(const checkpoint::File& file, int error_number, std::string_view weight) {
  switch (error_number) {
    case 0: return "it has become shorter";
    case ESTALE:
      return "it has changed since it was loaded, or a program that touched it still has it open "
             "for writing; put it back and close it, or stop the instance and start it again";
    case EBADMSG:
      return fmt::format("{} in it is damaged: it does not match its checksum; restore the file",
                         weight);
    case ETIMEDOUT: {
      const auto drive = file.held ? base::mount_source(file.held->get()) : std::nullopt;
      return fmt::format("its drive{} hangs", drive ? ", " + *drive + "," : "");
    }
    default: return std::generic_category().message(error_number);
  }
}

}  // namespace

std::string read_error(const checkpoint::File& file, int error_number, std::string_view weight) {
  return fmt::format("cannot read {}: {}", file.path.string(),
                     cause_of(file, error_number, weight));
}

void fail_to_read(const checkpoint::File& file, int error_number, std::string_view weight) {
  throw base::Error(read_error(file, error_number, weight));
}

}  // namespace larder::store
