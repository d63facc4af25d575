#include "services/gateway/gateway.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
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
#include "services/gateway/model_routes.h"
#include "services/gateway/prometheus.h"
#include "services/gateway/status.h"
#include "services/gateway/stored_responses.h"
#include "services/gateway/text_routes.h"
#include "shared/base/instance.h"
#include "shared/base/log.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

constexpr std::string_view kModelPath = "/v1/models/";
constexpr std::string_view kResponsePath = "/v1/responses/";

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
    Route{"/props"},
    Route{"/tokenizer_info"},
    Route{"/v1/models"},
    Route{kModelPath},
    Route{"/v1/completions", openai::complete_text},
    Route{"/v1/chat/completions", openai::complete_chat},
    Route{"/v1/responses", responses::create_response},
    Route{kResponsePath},
    Route{"/v1/messages", anthropic::create_message},
    Route{"/v1/messages/count_tokens", anthropic::count_tokens},
    Route{"/completion", openai::complete_as_llama_cpp},
    Route{"/completions", openai::complete_as_llama_cpp},
    Route{"/infill", openai::infill},
    Route{"/tokenize", tokenize},
    Route{"/detokenize", detokenize},
    Route{"/apply-template", apply_template},
};

// A route's path that ends in a slash stands for all that start with it.
std::optional<Route> find_exactly(std::string_view path) {
  const auto* route = std::ranges::find_if(kRoutes, [&](const Route& one) {
    return one.path.ends_with('/') ? path.starts_with(one.path) : path == one.path;
  });
  return route == kRoutes.end() ? std::nullopt : std::optional(*route);
}

// Clients differ on whether a base URL ends in /v1, so every route is served with and without.
std::optional<Route> find_route(const std::string& path) {
  if (dashboard::has_file(path)) return Route{path};
  if (const std::optional<Route> route = find_exactly(path)) return route;
  return find_exactly(path.starts_with("/v1/") ? path.substr(3) : "/v1" + path);
}

bool is_anthropics(std::string_view path) {
  return path.starts_with("/v1/messages") || path.starts_with("/messages");
}

std::unique_ptr<http::Reply> error_reply(const http::Request& request, const RequestError& error,
                                         http::Headers headers = {}) {
  http::Head head = api::error_head(error);
  head.headers.merge(headers);
  // The message may quote the request.
  base::log_debug("{}: refused with {}", request.id, error.status);
  return http::whole_reply(
      (is_anthropics(request.path) ? anthropic::error_json : openai::error_json)(error), head);
}

std::unique_ptr<http::Reply> screen_method(const http::Request& request, const Route& route) {
  std::vector<std::string_view> methods{"GET", "HEAD"};
  if (route.prepare != nullptr) methods = {"POST"};
  if (route.path == kResponsePath) methods.emplace_back("DELETE");
  if (std::ranges::count(methods, request.method) > 0) return nullptr;
  const std::string allowed = fmt::format("{}", fmt::join(methods, ", "));
  // On this status alone Codex turns to POST at once, and does not try again.
  if (http::lower_case(request.header("upgrade").value_or("")) == "websocket")
    return error_reply(request, RequestError(426, "WebSockets are not served; use " + allowed));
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
    const std::optional<Route> route = find_route(request.path);
    const std::string_view path = route ? route->path : "";
    const bool is_public = path == "/health" || dashboard::has_file(request.path) ||
                           (public_metrics_ && path == "/metrics");
    if (!is_public) guard_.check_key(request);
    if (!route) throw RequestError(404, fmt::format("no route {:.80}", request.path));
    return screen_method(request, *route);
  });
}

// For a route that needs no other service, and no body.
std::unique_ptr<http::Reply> Gateway::answer_at_once(const http::Request& request,
                                                     std::string_view path, http::Charge& charge) {
  if (path == "/health" && is_draining_) throw RequestError(503, "the server is stopping");
  if (path == "/health") return report_health(compute_, loader_);
  if (path == "/props") return http::whole_reply(describe_properties(model_, compute_.status()));
  if (path == "/tokenizer_info") return http::whole_reply(describe_tokenizer(model_));
  if (path == kResponsePath) {
    const base::Tenant tenant = guard_.check_key(request);
    const std::string id = request.path.substr(request.path.rfind('/') + 1);
    return request.method == "DELETE" ? delete_response(responses_, tenant, id)
                                      : get_response(responses_, tenant, id, charge);
  }
  if (dashboard::has_file(request.path)) return dashboard::file_reply(request.path);
  const std::string model = describe_model(model_, compute_.status(), started_);
  return http::whole_reply(
      path == kModelPath
          ? model
          : fmt::format(R"({{"object":"list","data":[{}],"has_more":false}})", model));
}

std::unique_ptr<http::Reply> Gateway::answer(http::Request request, const http::Task& wake,
                                             http::Charge& charge) {
  return reply_or_error(request, [&]() -> std::unique_ptr<http::Reply> {
    const Route route = find_route(request.path).value();
    if (route.report != nullptr)
      return report(route.report, {instance_, model_.name, compute_, metrics_, requests_}, loader_,
                    wake);
    if (route.prepare == nullptr) return answer_at_once(request, route.path, charge);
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
