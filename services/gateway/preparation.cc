#include "services/gateway/preparation.h"

#include "services/gateway/api/attachments.h"

namespace larder::gateway {

struct Preparation::Job {
  // Empty if files must be inspected first.
  api::Start run() try {
    if (!body) {
      body = parsed.parse(text);
      std::string().swap(text);
    }
    api::JsonParser parser = parsed;
    attachments.begin(parser.string_bytes());
    api::Start start = prepare(
        {model, api::Field(&*body).required().object(), parser, tenant, responses, attachments});
    body.reset();
    return start;
  } catch (const api::NotInspected&) {
    attachments.drop_inspected();
    return {};
  } catch (...) {
    body.reset();  // here, since a large one would keep the loop busy
    throw;
  }

  api::Prepare prepare;
  const generation::Model& model;
  api::ResponseStore& responses;
  base::Tenant tenant;
  api::Attachments attachments;
  std::string text;
  api::JsonParser parsed;  // as the body has left it
  std::optional<api::Json> body;
};

Preparation::Preparation(const Means& means, api::Prepare prepare, std::string body)
    : means_(means) {
  const base::Tenant& tenant = means.context.origin.tenant;
  const auto recall = [&reader = means.context.media, tenant](const generation::MediaFile& file) {
    return reader.recall(tenant, file);
  };
  job_ = std::make_shared<Job>(Job{prepare, means.model, means.responses, tenant,
                                   api::Attachments(means.model.senses, recall), std::move(body)});
  run_step();
}

void Preparation::run_step() {
  step_.emplace(
      means_.worker, means_.loop, [job = job_] { return job->run(); }, means_.context.wake);
}

api::Start Preparation::poll() {
  const generation::Context& context = means_.context;
  if (step_) {
    if (!step_->is_ready()) return {};
    if (api::Start start = step_->take()) return start;
    step_.reset();
    if (const auto shortage = context.charge.set(
            job_->parsed.held_bytes() + job_->attachments.held_bytes(), http::Stage::kStarting))
      throw generation::RequestError(shortage->status, shortage->message);
  } else {
    if (!inspection_.value().is_ready()) return {};
    job_->attachments.note_inspected(inspection_->take());
  }
  if (api::Attachments::File file = job_->attachments.next_to_inspect()) {
    inspection_ = context.media.inspect(job_->tenant, std::move(file), context.wake);
  } else {
    run_step();
  }
  return {};
}

}  // namespace larder::gateway
