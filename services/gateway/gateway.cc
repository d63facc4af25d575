#include "services/gateway/gateway.h"

#include <fmt/chrono.h>
#include <algorithm>
#include <array>
#include <future>
#include <nlohmann/json.hpp>

#include "services/gateway/api/anthropic/routes.h"
#include "services/gateway/api/anthropic/wording.h"
#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/openai/routes.h"
#include "services/gateway/api/responses/routes.h"
#include "services/gateway/dashboard/files.h"
#include "services/gateway/prometheus.h"
#include "services/gateway/status.h"
#include "services/gateway/text_routes.h"
#include "shared/base/instance.h"
#include "shared/base/log.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

constexpr std::string_view kModelPath = "/v1/models/";

struct Route {
  std::string_view path;
  api::Prepare prepare = nullptr;  // none for a GET, which the loop answers itself
  Report report = nullptr;
};

constexpr std::array kRoutes = {
    Route{"/health"},
    Route{"/status", nullptr, status_report},
    Route{"/experts", nullptr, experts_report},
    Route{"/metrics", nullptr, metrics_report},
    Route{"/v1/models"},
    Route{"/v1/completions", openai::complete_text},
    Route{"/v1/chat/completions", openai::complete_chat},
    Route{"/v1/responses", responses::create_response},
    Route{"/v1/messages", anthropic::create_message},
    Route{"/v1/messages/count_tokens", anthropic::count_tokens},
    Route{"/tokenize", tokenize},
    Route{"/detokenize", detokenize},
    Route{"/apply-template", apply_template},
};

Route find_route(const std::string& path) {
  if (path.starts_with(kModelPath) || dashboard::has_file(path)) return {path};
  const auto* route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == kRoutes.end()) throw RequestError(404, fmt::format("no route {:.80}", path));
  return *route;
}

std::unique_ptr<http::Reply> error_reply(const http::Request& request, const RequestError& error,
                                         http::Headers headers = {}) {
  http::Head head = api::error_head(error);
  head.headers.merge(headers);
  // The message may quote the request.
  base::log_debug("{}: refused with {}", request.id, error.status);
  return http::whole_reply((request.path.starts_with("/v1/messages") ? anthropic::error_json
                                                                     : openai::error_json)(error),
                           head);
}

std::unique_ptr<http::Reply> screen_method(const http::Request& request, const Route& route) {
  const bool post = route.prepare != nullptr;
  if (post ? request.method == "POST" : request.method == "GET" || request.method == "HEAD")
    return nullptr;
  const char* allowed = post ? "POST" : "GET, HEAD";
  return error_reply(request,
                     RequestError(405, fmt::format("{} takes only {}", route.path, allowed)),
                     {{"Allow", allowed}});
}

template <typename Make>
std::unique_ptr<http::Reply> reply_or_error(const http::Request& request, const Make& make) {
  try {
    return make();
  } catch (const RequestError& error) {
    return error_reply(request, error);
  } catch (const std::exception& error) {
    base::log_error("{}: {}", request.id, error.what());
    return error_reply(request, RequestError(500, error.what()));
  }
}

api::Start prepare_route(api::Prepare prepare, std::string& text, const generation::Model& model,
                         const base::Tenant& tenant, api::ResponseStore& responses) {
  api::JsonParser parser;
  const api::Json body = parser.parse(text);
  std::string().swap(text);
  return prepare({model, api::Field(&body).required().object(), parser, tenant, responses});
}

Guard make_guard(const base::Listener& listener, const base::Settings& settings) {
  const bool loopback = base::is_loopback(listener.address);
  if (!loopback && settings.api_keys.empty()) {
    base::fail<base::UsageError>("{} is open to other machines, so it needs --api-key",
                                 listener.address);
  }
  Guard guard{
      loopback, settings.allowed_hosts, settings.allowed_origins, {}, settings.isolate_keys};
  std::ranges::transform(settings.api_keys, std::back_inserter(guard.keys), base::tenant_of);
  guard.hosts.push_back(http::lower_case(settings.host));
  return guard;
}

}  // namespace

// A POST in flight: first with the worker, then whatever reply its route starts.
class Gateway::PreparedReply : public http::Reply {
 public:
  PreparedReply(Gateway& gateway, api::Prepare prepare, http::Request& request,
                const http::Task& wake, http::Charge& charge)
      : gateway_(gateway),
        request_{.id = request.id, .path = request.path},
        context_{gateway.compute_, gateway.metrics_, wake, charge, request.id} {
    const auto step = std::make_shared<std::packaged_task<api::Start()>>(
        [prepare, tenant = gateway.guard_.check_key(request), body = std::move(request.body),
         &gateway]() mutable {
          return prepare_route(prepare, body, gateway.model_, tenant, gateway.responses_);
        });
    start_ = step->get_future();
    task_ = std::make_shared<http::Task>([step, wake, &loop = gateway.loop_] {
      (*step)();
      loop.post(wake);
    });
    gateway.worker_.add(task_);
    ++gateway.requests_;
  }

  PreparedReply(const PreparedReply&) = delete;
  PreparedReply& operator=(const PreparedReply&) = delete;
  ~PreparedReply() override { --gateway_.requests_; }

  std::optional<http::Part> poll() override {
    if (!reply_) {
      if (start_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return {};
      reply_ = reply_or_error(request_, [this] { return start_.get()(context_); });
      task_.reset();
    }
    return reply_->poll();
  }

 private:
  Gateway& gateway_;
  http::Request request_;
  generation::Context context_;
  std::shared_ptr<http::Task> task_;
  std::future<api::Start> start_;
  std::unique_ptr<http::Reply> reply_;
};

Gateway::Gateway(http::Loop& loop, const base::Listener& listener, const base::Settings& settings,
                 generation::Model model, const Limits& limits)
    : loop_(loop),
      limits_(limits),
      instance_(settings.instance),
      guard_(make_guard(listener, settings)),
      public_metrics_(settings.public_metrics),
      model_(std::move(model)),
      compute_(loop, instance_.endpoint("compute"), limits.compute_absence,
               [this] { return grammar_vocabulary(model_); }),
      loader_(loop, instance_.endpoint("loader")),
      server_(loop, listener, *this, limits.http) {}

std::unique_ptr<http::Reply> Gateway::screen(const http::Request& request) {
  return reply_or_error(request, [&] {
    guard_.check_source(request);
    // A browser asks this without a key.
    if (request.method == "OPTIONS" && !guard_.cors_headers(request).empty())
      return http::whole_reply("", {204, {}});
    const bool is_public = request.path == "/health" || dashboard::has_file(request.path) ||
                           (public_metrics_ && request.path == "/metrics");
    if (!is_public) guard_.check_key(request);
    return screen_method(request, find_route(request.path));
  });
}

// With the members that OpenAI's clients read, and Anthropic's.
std::string Gateway::describe_model() const {
  return fmt::format(
      R"({{"id":{0},"object":"model","created":{1},"owned_by":"larder","type":"model",)"
      R"("lifecycle":"active","display_name":{0},"created_at":"{2:%FT%TZ}","max_model_len":{3}}})",
      api::quote(model_.name), started_, fmt::gmtime(started_),
      compute_.status() ? std::to_string(compute_.status()->context) : "null");
}

std::unique_ptr<http::Reply> Gateway::answer(http::Request request, const http::Task& wake,
                                             http::Charge& charge) {
  return reply_or_error(request, [&]() -> std::unique_ptr<http::Reply> {
    const Route route = find_route(request.path);
    if (route.report != nullptr)
      return report(route.report, {instance_, model_.name, compute_, metrics_, requests_}, loader_,
                    wake);
    if (request.path == "/health" && is_draining_)
      throw RequestError(503, "the server is stopping");
    if (request.path == "/health") return report_health(compute_, loader_);
    if (request.path == "/v1/models")
      return http::whole_reply(
          fmt::format(R"({{"object":"list","data":[{}],"has_more":false}})", describe_model()));
    if (request.path.starts_with(kModelPath)) return http::whole_reply(describe_model());
    if (route.prepare == nullptr) return dashboard::file_reply(request.path);
    if (requests_ >= limits_.requests)
      throw RequestError(429, fmt::format("{} requests are in flight already", requests_));
    return std::make_unique<PreparedReply>(*this, route.prepare, request, wake, charge);
  });
}

std::unique_ptr<http::Reply> Gateway::refuse(const http::Request& request, int status,
                                             const std::string& message) {
  return error_reply(request, RequestError(status, message));
}

http::Headers Gateway::reply_headers(const http::Request& request) {
  http::Headers headers = guard_.cors_headers(request);
  headers["X-Request-Id"] = headers["Request-Id"] = request.id;
  return headers;
}

}  // namespace larder::gateway
