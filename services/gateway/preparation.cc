#include "services/gateway/preparation.h"

#include "services/gateway/api/attachments.h"

namespace larder::gateway {

struct Preparation::Job {
  api::Field parse() {
    if (!body) {
      body = parsed.parse(text);
      std::string().swap(text);
    }
    api::Field root = api::Field(&*body).required().object();
    if (screen != nullptr) screen(root);
    return root;
  }

  std::string model_name() try {
    return std::string(parse()["model"].text().value_or(""));
  } catch (...) {
    body.reset();
    throw;
  }

  // Empty if files must be inspected first.
  api::Start run() try {
    api::Field root = parse();
    api::JsonParser parser = parsed;
    attachments.value().begin(parser.string_bytes());
    api::Start start =
        prepare({frontend->model, std::move(root), parser, tenant, responses, attachments.value()});
    body.reset();
    return start;
  } catch (const api::NotInspected&) {
    attachments.value().drop_inspected();
    return {};
  } catch (...) {
    body.reset();  // here, since a large one would keep the loop busy
    throw;
  }

  api::Screen screen;
  api::Prepare prepare;
  api::ResponseStore& responses;
  base::Tenant tenant;
  std::string text;
  api::JsonParser parsed;  // as the body has left it
  std::optional<api::Json> body;
  // These two come with the model.
  std::shared_ptr<Frontend> frontend;
  std::optional<api::Attachments> attachments;
};

Preparation::Preparation(Means means, api::Screen screen, api::Prepare prepare, std::string body)
    : means_(std::move(means)),
      job_(std::make_shared<Job>(
          Job{screen, prepare, means_.responses, means_.tenant, std::move(body)})) {
  if (means_.models.has_steward()) {
    naming_.emplace(
        means_.worker, means_.loop, [job = job_] { return job->model_name(); }, means_.wake);
    return;
  }
  lease_ = means_.models.lease("", means_.wake);
  take_model();
}

void Preparation::hold_parsed() {
  const std::size_t bytes =
      job_->parsed.held_bytes() + (job_->attachments ? job_->attachments->held_bytes() : 0);
  if (const auto shortage = means_.charge.set(bytes, http::Stage::kStarting))
    throw generation::RequestError(shortage->status, shortage->message);
}

void Preparation::take_model() {
  std::shared_ptr<Served> served = lease_->poll();
  if (!served) return;
  job_->frontend = served->frontend;
  job_->attachments.emplace(
      served->model().senses,
      [&reader = served->frontend->media, tenant = means_.tenant](
          const generation::MediaFile& file) { return reader.recall(tenant, file); });
  means_.hold.emplace(std::move(lease_), std::move(served));
  run_step();
}

void Preparation::run_step() {
  step_.emplace(means_.worker, means_.loop, [job = job_] { return job->run(); }, means_.wake);
}

api::Start Preparation::poll() {
  if (naming_) {
    if (!naming_->is_ready()) return {};
    lease_ = means_.models.lease(naming_->take(), means_.wake);
    naming_.reset();
    hold_parsed();
  }
  if (lease_) {
    take_model();
    return {};
  }
  api::Attachments& attachments = job_->attachments.value();
  if (step_) {
    if (!step_->is_ready()) return {};
    if (api::Start start = step_->take()) return start;
    step_.reset();
    hold_parsed();
  } else {
    if (!inspection_.value().is_ready()) return {};
    attachments.note_inspected(inspection_->take());
  }
  if (api::Attachments::File file = attachments.next_to_inspect()) {
    inspection_ = job_->frontend->media.inspect(job_->tenant, std::move(file), means_.wake);
  } else {
    run_step();
  }
  return {};
}

}  // namespace larder::gateway
