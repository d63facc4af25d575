#include "services/cli/steward/runner.h"

#include <cassert>
#include <sstream>

#include "shared/base/digest.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"
#include "shared/roster/words.h"
#include "shared/store/segment.h"
#include "shared/swap/record.h"

namespace larder::cli {
namespace {

namespace words = roster::words;

constexpr std::chrono::seconds kTimeToStop{90};  // its two services have 30 s each to save
constexpr std::chrono::seconds kTimeToTryAgain{30};

Launch launch_for(const Shelf::Item& item, const base::Instance& instance, base::Settings settings,
                  std::uint64_t total_bytes) {
  settings.models.clear();
  settings.source.model = item.card.path;
  settings.load.mmproj = item.mmproj;
  settings.instance = instance.name();
  settings.memory = base::Size{total_bytes};
  if (!settings.state_dir.empty())
    settings.state_dir += fmt::format("/models/{:016x}", base::digest({}, item.card.name)[0]);
  std::vector<std::string> arguments = base::settings_arguments(settings);
  arguments.insert(arguments.begin(), "runner");
  return {.program = sibling_program("larder"),
          .is_this_program = true,
          .arguments = std::move(arguments),
          .variables = {{base::kApiKeyVariable, base::find_setting("api-key").print(settings)}},
          .death_signal = SIGTERM,
          .grace = kTimeToStop};
}

}  // namespace

// A swap waits for the successor and then for its turn, each for up to `watchdog`.
Runner::Runner(Shelf::Item item, base::Instance instance, const base::Settings& settings,
               std::uint64_t total_bytes)
    : item_(std::move(item)),
      instance_(std::move(instance)),
      time_to_resize_(4 * std::chrono::seconds(settings.watchdog_s) + kTimeToStop) {
  auto [ours, theirs] = base::LocalSocket::pair();
  channel_ = std::move(ours);
  Launch launch = launch_for(item_, instance_, settings, total_bytes);
  launch.listener = theirs.descriptor();
  child_ = std::make_unique<Child>(launch);
}

// One that was killed has left its segments and its folder.
Runner::~Runner() {
  child_.reset();
  try {
    store::remove_segments(instance_);
    std::filesystem::remove_all(instance_.folder());
  } catch (const std::exception& error) {
    base::log_warning("{}", error.what());
  }
}

Needs Runner::needs() const {
  return Clock::now() < fixed_until_ ? Needs{share_bytes_, share_bytes_, share_bytes_} : needs_;
}

std::optional<roster::Residence> Runner::residence() const {
  if (stage_ != Stage::kLoading && !serves()) return std::nullopt;
  return roster::Residence{instance_.name(), serves(),     share_bytes_,
                           context_,         item_.mmproj, needs_.least};
}

void Runner::hear(const std::string& word) {
  if (stage_ == Stage::kStopping) return;
  if (word.starts_with(words::kFailed)) failure_ = word.substr(words::kFailed.size());
  if (word.starts_with(words::kNeeds)) {
    std::istringstream(word.substr(words::kNeeds.size())) >> needs_.least >> needs_.whole >>
        needs_.wanted >> context_;
    if (stage_ == Stage::kMeasuring) stage_ = Stage::kMeasured;
  } else if (word == words::kDone) {
    share_bytes_ = offered_bytes_;
    stage_ = Stage::kReady;
  } else if (word == words::kRefused) {
    share_bytes_ = earlier_bytes_;
    fixed_until_ = Clock::now() + kTimeToTryAgain;
    stage_ = Stage::kReady;
  }
}

bool Runner::take_news() {
  Child& child = *child_;
  if (stage_ == Stage::kStopping && Clock::now() > deadline_) child.kill();
  if (stage_ == Stage::kResizing && Clock::now() > deadline_ && !channel_.wait({}))
    stop("its runner has not answered");
  child.reap();
  bool has_news = false;
  for (; !is_heard_out_ && channel_.wait({}); has_news = true) {
    const std::string word = channel_.receive();
    is_heard_out_ = word.empty();
    hear(word);
  }
  if (!child.ending()) return has_news;
  if (stage_ != Stage::kStopping && failure_.empty()) failure_ = "its runner " + *child.ending();
  stage_ = Stage::kEnded;
  return true;
}

void Runner::set_share(std::uint64_t bytes) {
  assert(stage_ == Stage::kMeasured || stage_ == Stage::kReady);
  stage_ = stage_ == Stage::kMeasured ? Stage::kLoading : Stage::kResizing;
  deadline_ = Clock::now() + time_to_resize_;
  earlier_bytes_ = share_bytes_;
  offered_bytes_ = bytes;
  share_bytes_ = std::max(share_bytes_, bytes);
  channel_.send(fmt::format("{}{}", words::kMemory, bytes));
}

void Runner::follow_swap() {
  const swap::Record::Texts settings = swap::read_record(instance_).settings;
  if (const std::optional<base::Size> memory = base::with_values({}, settings).memory)
    share_bytes_ = std::max(share_bytes_, memory->bytes);
}

void Runner::stop(const std::string& failure) {
  if (std::exchange(stage_, Stage::kStopping) == Stage::kStopping) return;
  failure_ = failure;
  deadline_ = Clock::now() + kTimeToStop;
  child_->terminate();
}

}  // namespace larder::cli
