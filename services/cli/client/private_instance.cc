#include "services/cli/client/private_instance.h"

#include <fcntl.h>

#include <array>
#include <random>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/base/settings_flags.h"

namespace larder::cli {
namespace {

std::string random_hex(int words) {
  std::random_device source;
  std::string text;
  for (int i = 0; i < words; ++i) text += fmt::format("{:08x}", source());
  return text;
}

std::string read_address(const base::Descriptor& pipe) {
  std::string line;
  while (true) {
    wait_readable({pipe.get()}, kForever);
    char letter = 0;
    if (::read(pipe.get(), &letter, 1) != 1) base::fail("the model could not be started");
    if (letter == '\n') return line;
    line += letter;
  }
}

}  // namespace

PrivateInstance::PrivateInstance(base::Settings settings)
    : name_("private-" + random_hex(2)), api_key_(random_hex(4)) {
  settings.instance = name_;
  settings.models.clear();
  settings.server.host = "127.0.0.1";
  settings.server.port = 0;
  settings.server.tls_cert = settings.server.tls_key = "";
  settings.models.clear();
  settings.server.isolate_keys =
      false;  // or the next run, with another key, would find nothing saved
  // Log lines would land in the middle of the answer.
  if (settings.log_level == base::LogLevel::kInfo) settings.log_level = base::LogLevel::kWarning;
  std::vector<std::string> arguments = base::settings_arguments(settings);
  arguments.insert(arguments.begin(), "serve");

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) base::fail_errno("cannot open a pipe");
  const base::Descriptor reading(ends[0]);
  {
    const base::Descriptor writing(ends[1]);
    supervisor_.emplace(Launch{.program = sibling_program("larder"),
                               .arguments = std::move(arguments),
                               .variables = {{base::kApiKeyVariable, api_key_}},
                               .output = writing.get(),
                               .death_signal = SIGTERM,
                               .grace = std::chrono::minutes(2)});
  }
  url_ = read_address(reading);
}

}  // namespace larder::cli
