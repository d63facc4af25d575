#include "services/gateway/gateway.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "services/gateway/api/answer.h"
#include "services/gateway/api/attachments.h"
#include "services/gateway/dashboard/files.h"
#include "services/gateway/health.h"
#include "services/gateway/model_routes.h"
#include "services/gateway/preparation.h"
#include "services/gateway/routes.h"
#include "services/gateway/status.h"
#include "services/gateway/stored_responses.h"
#include "shared/base/instance.h"
#include "shared/base/log.h"
#include "shared/base/log_text.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

constexpr std::size_t kMostLoggedErrorBytes = 256;

std::unique_ptr<http::Reply> error_reply(const http::Request& request, const RequestError& error,
                                         http::Headers headers = {}) {
  http::Head head = api::error_head(error);
  head.headers.merge(headers);
  return http::whole_reply(error_json(request.path, error), head);
}

Guard make_guard(const base::Listener& listener, const base::ServerOptions& options) {
  const bool loopback = base::is_loopback(listener.address);
  if (!loopback && options.api_keys.empty()) {
    base::fail<base::UsageError>("{} is open to other machines, so it needs --api-key",
                                 listener.address);
  }
  Guard guard{loopback, options.allowed_hosts, options.allowed_origins, {}, options.isolate_keys};
  std::ranges::transform(options.api_keys, std::back_inserter(guard.keys), base::tenant_of);
  guard.hosts.push_back(http::lower_case(options.host));
  return guard;
}

}  // namespace

std::unique_ptr<http::Reply> Gateway::turn_away(const http::Request& request,
                                                const RequestError& error, http::Headers headers) {
  refusals_.add(request, error);
  return error_reply(request, error, std::move(headers));
}

std::unique_ptr<http::Reply> Gateway::screen_method(const http::Request& request,
                                                    std::string_view path, bool takes_post) {
  std::vector<std::string_view> methods{"GET", "HEAD"};
  if (takes_post) methods = {"POST"};
  if (path == kResponsePath) methods.emplace_back("DELETE");
  if (std::ranges::count(methods, request.method) > 0) return nullptr;
  const std::string allowed = fmt::format("{}", fmt::join(methods, ", "));
  // On this status alone Codex turns to POST at once, and does not try again.
  if (http::lower_case(request.header("upgrade").value_or("")) == "websocket")
    return turn_away(request, RequestError(426, "WebSockets are not served; use " + allowed));
  return turn_away(request, RequestError(405, fmt::format("{} takes only {}", path, allowed)),
                   {{"Allow", allowed}});
}

template <typename Make>
std::unique_ptr<http::Reply> Gateway::reply_or_error(const http::Request& request,
                                                     const Make& make) {
  try {
    return make();
  } catch (const RequestError& error) {
    return turn_away(request, error);
  } catch (const std::exception& error) {
    base::log_error("{}: {}", request.id, base::loggable(error.what(), kMostLoggedErrorBytes));
    return turn_away(request, RequestError(500, error.what()));
  }
}

// Waits for the reply that it stands for.
class Gateway::LaterReply : public http::Reply {
 public:
  using Make = std::function<std::unique_ptr<http::Reply>()>;

  LaterReply(Gateway& gateway, const http::Request& request, Make make)
      : gateway_(gateway),
        request_{.id = request.id, .method = request.method, .path = request.path},
        make_(std::move(make)) {}

  std::optional<http::Part> poll() override {
    if (!reply_) reply_ = gateway_.reply_or_error(request_, make_);
    return reply_ ? reply_->poll() : std::nullopt;
  }

 private:
  Gateway& gateway_;
  http::Request request_;
  Make make_;  // what it holds outlives the reply
  std::unique_ptr<http::Reply> reply_;
};

// A POST in flight: first with the worker, then with whatever reply its route starts.
struct Gateway::Post {
  Post(Gateway& owner, const Route& route, http::Request& request, const http::Task& task,
       http::Charge& its_charge)
      : gateway(owner),
        is_limited(!route.comes_in_bursts),
        origin{request.id, route.path, gateway.guard_.check_key(request)},
        wake(task),
        charge(its_charge),
        preparation(std::in_place,
                    Preparation::Means{gateway.loop_, gateway.worker_, *gateway.models_,
                                       gateway.responses_, charge, hold, origin.tenant, wake},
                    route.screen, route.prepare, std::move(request.body)) {
    ++gateway.requests_;
    if (is_limited) ++gateway.limited_requests_;
  }

  Post(const Post&) = delete;
  Post& operator=(const Post&) = delete;
  ~Post() {
    --gateway.requests_;
    if (is_limited) --gateway.limited_requests_;
  }

  std::unique_ptr<http::Reply> start() try {
    const api::Start begin = preparation.value().poll();
    if (!begin) return nullptr;
    Served& served = hold.value().served();
    context.emplace(generation::Context{served.compute, served.frontend->media, served.metrics,
                                        served.activities, wake, charge, origin});
    std::unique_ptr<http::Reply> reply = begin(*context);
    preparation.reset();
    return reply;
  } catch (...) {
    preparation.reset();
    throw;
  }

  Gateway& gateway;
  bool is_limited;
  generation::Origin origin;
  http::Task wake;
  http::Charge& charge;
  std::optional<ModelHold> hold;
  std::optional<generation::Context> context;
  std::optional<Preparation> preparation;
};

std::unique_ptr<http::Reply> Gateway::later(const http::Request& request, LaterReply::Make make) {
  return std::make_unique<LaterReply>(*this, request, std::move(make));
}

Gateway::Gateway(http::Loop& loop, const base::Listener& listener, base::Instance instance,
                 const base::ServerOptions& options, std::unique_ptr<Models> models,
                 const Limits& limits)
    : loop_(loop),
      limits_(limits),
      instance_(std::move(instance)),
      guard_(make_guard(listener, options)),
      public_metrics_(options.public_metrics),
      models_(std::move(models)),
      refusals_(loop),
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
    if (!route) throw refuse_path(request.path);
    return screen_method(request, path, route->takes_post());
  });
}

// A balancer asks several times a second, so its 503s are not logged.
std::unique_ptr<http::Reply> Gateway::report_health(const http::Request& request) const {
  std::string fault;
  if (!models_->has_steward()) {
    const std::shared_ptr<Served> only = models_->latest();
    fault = find_fault(only->compute, only->loader.status());
  }
  if (is_draining_) fault = "the server is stopping";
  return fault.empty() ? http::whole_reply(R"({"status":"ok"})")
                       : error_reply(request, RequestError(503, fault));
}

std::unique_ptr<http::Reply> Gateway::answer_report(const http::Request& request,
                                                    const Route& route, const http::Task& wake) {
  std::shared_ptr<Served> served = models_->latest();
  std::optional<roster::Card> named;
  if (const std::string name = request.parameter("model"); !name.empty()) {
    const roster::Roster roster = models_->roster();
    const roster::Entry& entry = require_entry(roster, name);
    named = entry.card;
    served = models_->find(entry);
  }
  Observed observed{instance_, *models_, std::move(named), served.get(), requests_, is_draining_};
  if (route.report == status_report) observed.caller = guard_.check_key(request);
  return report(route.report, observed, std::move(served), wake);
}

std::unique_ptr<http::Reply> Gateway::answer_get(const http::Request& request, const Route& route,
                                                 const http::Task& wake, http::Charge& charge) {
  if (route.report != nullptr) return answer_report(request, route, wake);
  if (route.path == "/health") return report_health(request);
  if (dashboard::has_file(request.path)) return dashboard::file_reply(request.path);
  if (route.path == kResponsePath) {
    const base::Tenant tenant = guard_.check_key(request);
    const std::string id = request.path.substr(request.path.rfind('/') + 1);
    return request.method == "DELETE" ? delete_response(responses_, tenant, id)
                                      : get_response(responses_, tenant, id, charge);
  }
  if (route.list != nullptr || route.path == kModelPath) {
    return later(request, [this, route, path = request.path,
                           search = std::shared_ptr(models_->search(wake))] {
      if (!search->is_over()) return std::unique_ptr<http::Reply>();
      const roster::Roster roster = models_->roster();
      if (route.list != nullptr) return http::whole_reply(route.list(roster));
      constexpr std::string_view kBeforeName = "/models/";
      const std::string name = path.substr(path.find(kBeforeName) + kBeforeName.size());
      return http::whole_reply(describe_model(require_entry(roster, http::percent_decoded(name))));
    });
  }
  std::string name = request.parameter("model");
  if (const std::shared_ptr<Served> latest = models_->latest(); latest && name.empty())
    name = latest->model().name;
  return later(request, [route, lease = std::shared_ptr(models_->lease(name, wake))] {
    const std::shared_ptr<Served> served = lease->poll();
    if (!served) return std::unique_ptr<http::Reply>();
    return http::whole_reply(route.path == "/props"
                                 ? describe_properties(served->model(), served->compute.status())
                                 : describe_tokenizer(served->model()));
  });
}

std::unique_ptr<http::Reply> Gateway::answer_show(http::Request& request, const Route& route,
                                                  const http::Task& wake) {
  using Shown = http::Pending<std::string>;
  return later(request, [this, route, wake, text = std::move(request.body),
                         search = std::shared_ptr(models_->search(wake)),
                         shown = std::shared_ptr<Shown>()]() mutable {
    if (!shown && search->is_over()) {
      roster::Roster roster = models_->roster();
      std::vector<std::shared_ptr<Frontend>> loaded;
      for (const roster::Entry& entry : roster) {
        const std::shared_ptr<Served> served = models_->find(entry);
        loaded.push_back(served ? served->frontend : nullptr);
      }
      const auto show = [route, text = std::move(text), roster = std::move(roster),
                         loaded = std::move(loaded)] {
        const api::Json json = api::JsonParser().parse(text);
        const api::Field body = api::Field(&json).required().object();
        const std::string_view name = body["model"].text().value_or("");
        const roster::Entry& entry =
            require_entry(roster, name.empty() ? body["name"].text().value_or("") : name);
        const std::shared_ptr<Frontend>& frontend = loaded[&entry - roster.data()];
        return route.show(entry, frontend ? &frontend->model : nullptr);
      };
      shown = std::make_shared<Shown>(worker_, loop_, show, wake);
    }
    return shown && shown->is_ready() ? http::whole_reply(shown->take()) : nullptr;
  });
}

std::unique_ptr<http::Reply> Gateway::answer(http::Request request, const http::Task& wake,
                                             http::Charge& charge) {
  return reply_or_error(request, [&]() -> std::unique_ptr<http::Reply> {
    const Route route = find_route(request.path).value();
    if (!route.takes_post()) return answer_get(request, route, wake, charge);
    if (!route.takes_media && request.body.size() > api::kMostTextBytes)
      throw RequestError(413, "the body is larger than " + base::format_bytes(api::kMostTextBytes));
    if (route.show != nullptr) return answer_show(request, route, wake);
    if (!route.comes_in_bursts && limited_requests_ >= limits_.requests)
      throw RequestError(429, fmt::format("{} requests are in flight already", limited_requests_));
    const auto post = std::make_shared<Post>(*this, route, request, wake, charge);
    return later(request, [post] { return post->start(); });
  });
}

std::unique_ptr<http::Reply> Gateway::refuse(const http::Request& request, int status,
                                             const std::string& message) {
  return turn_away(request, RequestError(status, message));
}

http::Headers Gateway::reply_headers(const http::Request& request) {
  http::Headers headers = guard_.cors_headers(request);
  headers["X-Request-Id"] = headers["Request-Id"] = request.id;
  return headers;
}

}  // namespace larder::gateway
